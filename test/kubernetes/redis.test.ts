import { beforeAll, expect, test, vi } from "vitest";
import { redisKey } from "../../consumer-kit/core/records.ts";
import { LOOPBACK } from "../../infra/targets/kubernetes/forward/plan.ts";
import { forwardOf, layoutOf, NAMES } from "../../infra/targets/kubernetes/layout.ts";
import { redisCommand, assertReplicating, assertSentinelReady, primaryOf } from "../../infra/clients/redis-group.ts";
import { defineTopology } from "../../topology/index.ts";
import { asUser } from "../support/redis.ts";
import { SMALL, useNamespace } from "./support/namespace.ts";

const namespace = useNamespace("redis", { create: true });
// Nothing in them may be read as syntax, by a shell or by Redis.
const password = `a "pass" \\word $HOME #1`;
const sentinelPassword = `it's & \`another\``;

const forward = forwardOf(layoutOf({ kubernetes: namespace.placement }, defineTopology({ vhost: "unused" })), 10_300);
const members = (port: number) =>
  forward.routes
    .filter(({ to }) => to.port === port)
    .map((route) => ({ pod: route.pods[0]!, host: LOOPBACK, port: route.port }));
const [servers, sentinels] = [members(6379), members(26379)];
const everyPod = [...servers, ...sentinels].map(({ pod }) => pod);

const userOf = (user: string) => ({
  user,
  password: `${user} ${password}`,
  names: { consumers: ["a shop/ü"], locks: [] },
});
const [billing, rotated] = [userOf("app.billing"), userOf("app.billing.2")];
const shared = { password: "the shared one", sentinelPassword: "the other shared one" };
const answers = (login: { user: string; password: string }) =>
  Promise.all([...servers, ...sentinels].map((server) => asUser(server, login, "PING")));
const everywhere = (text: string) => everyPod.map(() => expect.stringContaining(text));

function deploy(users: (typeof billing)[]) {
  const isolation = { users, shared, acceptShared: false };
  const args = { placement: namespace.placement, settings: SMALL.redis, password, sentinelPassword, isolation };
  return namespace.deploy({ component: { type: "RedisGroup", name: NAMES.redis, args } });
}

let written = 0;

/** Waits until one primary feeds two replicas and every Sentinel says so, then checks that only it takes writes. */
async function recovered() {
  const primary = await vi.waitFor(
    async () => {
      const named = await Promise.all(sentinels.map((sentinel) => primaryOf(sentinel, sentinelPassword)));
      expect(new Set(named.map(({ port }) => port)).size).toBe(1);
      await assertReplicating(named[0]!, password, 2);
      for (const sentinel of sentinels)
        await assertSentinelReady(sentinel, sentinelPassword, { replicas: 2, sentinels: 3 });
      const { items } = await namespace.get("pods");
      expect(items.filter((pod: any) => pod.status.containerStatuses?.[0].ready)).toHaveLength(6);
      return servers.find(({ port }) => port === named[0]!.port)!;
    },
    { timeout: 240_000, interval: 1000 },
  );
  const writes = await Promise.allSettled(servers.map((server) => redisCommand(server, password, "INCR", "writes")));
  expect(servers.filter((_, index) => writes[index]!.status === "fulfilled")).toEqual([primary]);
  written++;
  // Counting on means that nothing was lost, by any of the three.
  for (const server of servers)
    await expect.poll(() => redisCommand(server, password, "GET", "writes")).toBe(String(written));
  await expect.poll(() => answers(billing)).toEqual(everywhere("PONG"));
  return primary;
}

const logOf = (pod: string) => namespace.kubectl(`logs ${pod}`);
let primary: (typeof servers)[number];

beforeAll(async () => {
  await deploy([billing]);
  await namespace.forward(forward);
});

test("a new group has one writable primary, two replicas and three Sentinels", async () => {
  primary = await recovered();
  await expect(redisCommand(primary, "wrong", "PING")).rejects.toThrow("WRONGPASS");
  await expect(redisCommand(sentinels[0]!, password, "PING")).rejects.toThrow("WRONGPASS");
  await expect(redisCommand(primary, shared.password, "PING")).rejects.toThrow("WRONGPASS");
  expect(await asUser(primary, billing, "SET", redisKey("a shop/ü", "k"), "c:")).toBe("OK");
  expect(await asUser(primary, billing, "GET", "writes")).toContain("NOPERM");
  expect(await asUser(sentinels[0]!, billing, "SENTINEL", "SET", "oncemq", "quorum", "2")).toContain("NOPERM");
});

test("a deleted primary asks the Sentinels, and comes back as a replica of its successor", async () => {
  const old = primary;
  await namespace.restart([old.pod]);
  primary = await recovered();
  expect(primary).not.toBe(old);
  expect(await logOf(old.pod)).toContain(`Following ${primary.pod}.`);
});

test("the group recovers, with the same primary, when all pods restart with new addresses", async () => {
  const addresses = async () => Promise.all(everyPod.map(async (p) => (await namespace.get(`pod/${p}`)).status.podIP));
  const before = await addresses();
  await namespace.restart(everyPod);
  expect(await recovered()).toBe(primary);
  expect(await addresses()).not.toEqual(before);
});

test("Sentinels that all lost their volumes find the primary, which is not the first pod", async () => {
  expect(primary).not.toBe(servers[0]);
  const pods = sentinels.map(({ pod }) => pod);
  await namespace.restart(pods, { empty: pods });
  expect(await recovered()).toBe(primary);
});

test("a primary that comes back empty does not wipe its replicas", async () => {
  const old = primary;
  await namespace.restart([old.pod], { empty: [old.pod] });
  primary = await recovered();
  expect(await logOf(old.pod)).toContain("with no data yet");
});

test("nor does it when every other pod restarts at the same time", async () => {
  const old = primary;
  await namespace.restart(everyPod, { empty: [old.pod] });
  primary = await recovered();
  expect(await logOf(old.pod)).toMatch(/it is empty[^]*with no data yet/);
});

test("a primary that has no replica takes no writes, as it may have been replaced", async () => {
  // A replica that follows something else stands in for one behind a partition, until a Sentinel corrects it.
  const replicas = servers.filter((server) => server !== primary);
  await Promise.all(replicas.map((replica) => redisCommand(replica, password, "REPLICAOF", LOOPBACK, "1")));
  await expect.poll(() => redisCommand(primary, password, "SET", "alone", "1").catch(String)).toContain("NOREPLICAS");
  await recovered();
});

test("a primary that is told to stop keeps serving while a replica is down", async () => {
  const { pod } = servers.find((server) => server !== primary)!;
  const move = (from: number, to: number) =>
    namespace.kubectl([
      "exec",
      pod,
      "--",
      "sh",
      "-c",
      `redis-cli -a "$REDIS_PASSWORD" -p ${from} CONFIG SET port ${to}`,
    ]);
  await move(6379, 6380);
  const serving = () => redisCommand(primary, password, "SET", "held", "1");
  await namespace.expectHeld(primary.pod, { seconds: 8, serving, release: () => move(6380, 6379) });
  primary = await recovered();
});

test("a change of the apps' users reaches every server, and restarts none", async () => {
  const uids = () => Promise.all(everyPod.map(async (pod) => (await namespace.get(`pod/${pod}`)).metadata.uid));
  const before = await uids();
  await deploy([rotated]);
  expect(await answers(rotated)).toEqual(everywhere("PONG"));
  expect(await answers(billing)).toEqual(everywhere("WRONGPASS"));
  expect(await uids()).toEqual(before);
});
