/** One Redis group goes from a shared password to a user for each app. The tests depend on their order. */
import { writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { execa } from "execa";
import { afterAll, describe, expect, onTestFinished, test } from "vitest";
import { crashIdOf } from "../../../../consumer-kit/consumer/crashes.ts";
import { FENCE_KEY, fenceKey, lockKey, redisKey } from "../../../../consumer-kit/core/records.ts";
import { chain, lock, redisGuard, unguarded } from "../../../../consumer-kit/index.ts";
import { redisStartCounter } from "../../../../consumer-kit/stores/redis/starts.ts";
import { manifest } from "../../../../infra/base/manifest.ts";
import { packagePath } from "../../../../infra/base/package.ts";
import type { RedisIsolation } from "../../../../infra/base/target.ts";
import { primaryOf, redisCommand } from "../../../../infra/clients/redis-group.ts";
import { redisNames } from "../../../../infra/pulumi/logins.ts";
import { installTools } from "../../../../infra/supervisor/tools.ts";
import { redisManifests } from "../../../../infra/targets/kubernetes/redis/manifests.ts";
import { placementSchema, redisSchema } from "../../../../infra/targets/kubernetes/settings.ts";
import { redisServers, startRedis } from "../../../../infra/targets/local/redis.ts";
import { verifyRedisUsers } from "../../../../operations/verify/redis-users.ts";
import { defineTopology } from "../../../../topology/index.ts";
import { asUser } from "../../../support/redis.ts";
import { privateRedis, runningPid, scratchDir, start, stop } from "../../../support/servers.ts";
import { openStack, tally, withIds } from "../../consumer-kit/support/stack.ts";

const group = await privateRedis({ replicas: 1, sentinels: 2 });
afterAll(group.remove);
const { vhost, line } = await openStack({ redis: group });
const tools = await installTools();

const at = (port: number) => ({ host: "127.0.0.1", port });
const [dataServers, sentinels] = [group.spec.ports.map(at), group.spec.sentinelPorts.map(at)];
const everyServer = [...dataServers, ...sentinels];
const shared = { password: group.spec.password, sentinelPassword: group.spec.sentinelPassword };
const administrator = { password: `the "administrator's" $one`, sentinelPassword: "the administrator's \\ other" };
const primary = () => primaryOf(sentinels[0]!, administrator.sentinelPassword);

// Each of these would reach the name beside it if it were read as a pattern, or could not be written as one.
const NEIGHBOURS = [
  ["a", "a:b"],
  ["s", "s:starts"],
  ["b*", "bc"],
  ["c?", "cd"],
  ["[de]", "d"],
  ["e\\f", "ef"],
  ["f g", "f-g"],
  ["g  h", "géh"],
  [`"ü" 'x' $y`, "ü"],
] as const;
const odd = { user: "app.odd", password: "odd", names: names(NEIGHBOURS.map(([own]) => own)) };
const other = { user: "app.other", password: "other", names: names(["other"]) };

function names(consumers: string[]) {
  return redisNames(defineTopology({ vhost, apps: { app: { consumerNames: consumers } } }), "app");
}

let servers = group.servers;
async function configure(users: RedisIsolation["users"], acceptShared = false) {
  const spec = { ...group.spec, ...administrator, isolation: { users, shared, acceptShared } };
  servers = redisServers(dirname(servers[0]!.dir), spec, tools);
  await startRedis(servers, spec);
}

const accepting = async (login: { user: string; password: string }) =>
  (await Promise.all(everyServer.map((server) => asUser(server, login, "PING")))).filter((reply) => reply === "PONG")
    .length;
const acceptingShared = async () =>
  (await accepting({ user: "default", password: shared.password })) +
  (await accepting({ user: "default", password: shared.sentinelPassword }));

/** A kit with the variables of an app that consumes a new queue. */
async function isolatedApp(declared: object = {}) {
  const q = await line();
  const topology = defineTopology({
    vhost,
    queues: { [q.name]: {} },
    apps: { app: { consumes: [q.name], ...declared } },
  });
  const login = { user: "app.billing", password: q.name, names: redisNames(topology, "app") };
  await configure([odd, other, login]);
  const env = {
    ...q.env,
    ...{ REDIS_USERNAME: login.user, REDIS_SENTINEL_USERNAME: login.user },
    ...{ REDIS_PASSWORD: login.password, REDIS_SENTINEL_PASSWORD: login.password },
  };
  const kit = await q.kit({ env, manifest: { ...manifest(topology, undefined, "app"), redis: login.names } });
  return { q, kit, login };
}

describe("the scripts of a Kubernetes stack", () => {
  const folder = scratchDir("users");
  const script = (name: string) => packagePath("infra/targets/kubernetes/redis-users/scripts", name);
  const list = (addresses: { host: string; port: number }[]) => addresses.map((a) => `${a.host}:${a.port}`).join(" ");
  const env = {
    PATH: [tools.bin, "/usr/bin", "/bin"].join(delimiter),
    USERS: folder,
    REDIS_SERVERS: list(dataServers),
    SENTINEL_SERVERS: list(sentinels),
    REDIS_PASSWORD: administrator.password,
    SENTINEL_PASSWORD: administrator.sentinelPassword,
    SHARED_REDIS_PASSWORD: shared.password,
    SHARED_SENTINEL_PASSWORD: shared.sentinelPassword,
  };
  const job = (changes = {}) =>
    execa("bash", [script("apply-users.sh")], { env: { ...env, ...changes }, extendEnv: false });

  function mountSecret(users: RedisIsolation["users"]) {
    const secrets = { ...administrator, isolation: { users, shared, acceptShared: true } };
    const objects = redisManifests("r", placementSchema.parse({ namespace: "n" }), redisSchema.parse({}), secrets);
    const secret: any = objects.find(({ kind, metadata }) => kind === "Secret" && metadata.name === "r-users");
    for (const [name, text] of Object.entries<string>(secret.stringData)) writeFileSync(join(folder, name), text);
  }

  test("the Job fails when no password works", async () => {
    mountSecret([other]);
    await expect(job({ SHARED_REDIS_PASSWORD: "wrong" })).rejects.toThrow("did not take the users");
  });

  test("the Job adds the users and the administrator to servers that have only the shared password", async () => {
    mountSecret([odd, other]);
    await job();
    expect([await accepting(odd), await accepting(other), await acceptingShared()]).toEqual([4, 4, 4]);
    for (const [own] of NEIGHBOURS) expect(await asUser(await primary(), odd, "GET", redisKey(own, "k"))).toBeNull();
  });

  test("the Job deletes a user that has left, and passes over a server that is down", async () => {
    mountSecret([odd]);
    await stop(servers[3]!);
    expect((await job()).stdout).toContain(`${list([sentinels[1]!])} is down`);
    expect([await accepting(odd), await accepting(other)]).toEqual([3, 0]);
    await start(servers[3]!);
  });

  test("the loop beside a server applies a Secret that arrives later", async () => {
    const args = [script("follow-users.sh"), "redis", String(dataServers[0]!.port), "sleep", "600"];
    const pod = execa("bash", args, { env, extendEnv: false, detached: true, reject: false });
    onTestFinished(() => void process.kill(-pod.pid!));
    mountSecret([other]);
    await expect.poll(() => asUser(dataServers[0]!, other, "PING")).toBe("PONG");
    await expect.poll(() => asUser(dataServers[0]!, odd, "PING")).toContain("WRONGPASS");
  });
});

test("the shared password and the common fence work beside the users, until they are retired", async () => {
  await configure([odd, other], true);
  expect([await accepting(other), await acceptingShared()]).toEqual([4, 4]);
  expect(await asUser(await primary(), other, "SET", FENCE_KEY, "1")).toBe("OK");
  await asUser(await primary(), { user: "default", password: shared.password }, "SET", redisKey("other", "old"), "c:");
  await configure([odd, other]);
  expect([await accepting(other), await acceptingShared()]).toEqual([4, 0]);
  expect(await asUser(await primary(), other, "SET", FENCE_KEY, "1")).toContain("NOPERM");
  expect(await asUser(await primary(), other, "GET", redisKey("other", "old"))).toBe("c:");
});

test("verify finds a user that only a replica lacks", async () => {
  const apps = { other: { REDIS_USERNAME: other.user, REDIS_PASSWORD: other.password } };
  const verify = () => verifyRedisUsers({ sentinels, ...administrator }, apps);
  expect(await verify()).toBe("1 apps can log in to 2 servers and 2 Sentinels");
  const { port } = await primary();
  const replica = dataServers.find((server) => server.port !== port)!;
  await redisCommand(replica, administrator.password, "ACL", "DELUSER", other.user);
  await expect(verify()).rejects.toThrow(`"other" cannot log in. Redis at 127.0.0.1:${replica.port}: WRONGPASS`);
});

test.each(NEIGHBOURS)("the name %j reaches its own keys, and not those of %j", async (own, neighbour) => {
  const keysOf = async (name: string) => {
    let starts = "";
    const recorder = { del: (key: string) => (starts = key) };
    await redisStartCounter(recorder as never, name).forget(`${crashIdOf({ properties: {}, content: "" } as never)}:0`);
    return [redisKey(name, "k"), lockKey(name, "k"), fenceKey(name), starts];
  };
  const server = await primary();
  for (const key of await keysOf(own)) expect(await asUser(server, odd, "SET", key, "1")).toBe("OK");
  for (const key of await keysOf(neighbour)) expect(await asUser(server, odd, "SET", key, "1")).toContain("NOPERM");
});

test("an app can change nothing of a server or a Sentinel, and cannot reach other keys from a script", async () => {
  const refused = async (server: (typeof sentinels)[number], commands: string[]) => {
    for (const command of commands) {
      expect(await asUser(server, other, ...(command.split(" ") as [string])), command).toContain("NOPERM");
    }
  };
  const server = await primary();
  await refused(server, ["CONFIG SET hz 10", "FLUSHALL", "KEYS *", "SCAN 0", "ACL USERS", "SCRIPT FLUSH"]);
  await refused(server, ["REPLICAOF NO ONE", "PUBLISH news 1", `MSETEX 1 ${redisKey("a", "k")} c: PX 1`]);
  await refused(
    server,
    ["APPEND", "GETSET"].map((command) => `${command} ${redisKey("other", "k")} c:`),
  );
  await refused(sentinels[0]!, ["SENTINEL SET oncemq quorum 2", "SENTINEL FAILOVER oncemq", "SENTINEL RESET none"]);
  await refused(sentinels[0]!, ["SENTINEL CONFIG GET *", "SENTINEL REMOVE none", "PUBLISH news 1", "ACL USERS"]);
  const script = `return redis.call('SET', '${redisKey("a", "k")}', 'c:')`;
  expect(await asUser(server, other, "EVAL", script, "0")).toMatch(/ACL failure|NOPERM/);
});

test("consume() refuses a name that the app has not declared, and says where to declare it", async () => {
  const { q, kit } = await isolatedApp({ consumerNames: ["ledger"], lockNames: ["accounts"] });
  const consume = (options: object) => kit.consume(q.name, { guard: unguarded(), ...options }, () => {});
  await expect(consume({ name: "accounts" })).rejects.toThrow(/consumer name "accounts".*`consumerNames`/);
  const guard = (name: string) => chain(lock({ name, entity: () => "x" }), redisGuard());
  await expect(consume({ guard: guard("orders") })).rejects.toThrow(/lock name "orders".*`lockNames`/);

  await consume({ name: "ledger", guard: guard("accounts") });
  await q.send(...withIds("m1"));
  expect(await kit.settled(1)).toEqual(["processed"]);
});

test("the kit needs nothing more, through a change of users, a restart of each server and a failover", async () => {
  const { q, kit, login } = await isolatedApp();
  const old = await primary();
  await redisCommand(old, administrator.password, "ACL", "LOG", "RESET");
  await kit.consume(q.name, { guard: chain(lock({ entity: () => "x" }), redisGuard({ replicas: 1 })) }, () => {});
  await q.send(...withIds("m1"));
  await kit.settled(1);

  const pids = () => servers.map(({ dir }) => runningPid(dir));
  const before = pids();
  const next = { ...login, user: "app.billing.2", password: "next" };
  await configure([login, next]);
  expect(pids()).toEqual(before);
  expect([await accepting(next), await accepting(other)]).toEqual([4, 0]);
  await q.send(...withIds("m1"));
  expect(await kit.settled(2)).toEqual(["processed", "duplicate:redis"]);
  expect([...kit.seen.problems, ...kit.seen.storeErrors]).toEqual([]);
  const denied = await redisCommand<string[][]>(old, administrator.password, "ACL", "LOG");
  expect(JSON.stringify(denied)).not.toContain(`"${login.user}"`);

  await Promise.all(servers.map((server) => stop(server)));
  await Promise.all(servers.map(start));
  expect([await accepting(login), await accepting(next), await accepting(other)]).toEqual([4, 4, 0]);

  await configure([login, next]);
  const failover = () => redisCommand(sentinels[0]!, administrator.sentinelPassword, "SENTINEL", "FAILOVER", "oncemq");
  await expect.poll(() => failover().catch(String)).toBe("OK");
  await expect.poll(primary).not.toEqual(old);
  await stop(servers[group.spec.ports.indexOf(old.port)]!);
  await start(servers[group.spec.ports.indexOf(old.port)]!);
  await redisCommand(old, administrator.password, "REPLICAOF", "127.0.0.1", String((await primary()).port));
  await q.send(...withIds("m1"));
  await expect.poll(() => tally(kit.labels())).toMatchObject({ processed: 1, "duplicate:redis": 2 });
  expect([await accepting(login), await acceptingShared()]).toEqual([4, 0]);
});
