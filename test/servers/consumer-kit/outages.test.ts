import { Redis } from "ioredis";
import { Registry } from "prom-client";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { layered, redisGuard } from "../../../consumer-kit/index.ts";
import { privateMysql, privateRedis, runningPid, signal, start, stop } from "../../support/servers.ts";
import { worker } from "./support/processes.ts";
import { ids, openStack, tally, withIds } from "./support/stack.ts";

const mysql = await privateMysql();
afterAll(mysql.remove);
const { line, depth } = await openStack({ mysql });
const settled = (labels: string[]) => labels.filter((label) => /^(processed|duplicate|retried|parked)/.test(label));

/** A primary, a replica and a Sentinel of this test's own. */
async function redisGroup(sentinels = 1) {
  const { spec, servers, remove } = await privateRedis({ replicas: 1, sentinels });
  onTestFinished(remove);
  const env = {
    REDIS_SENTINELS: spec.sentinelPorts.map((port) => `127.0.0.1:${port}`).join(","),
    REDIS_SENTINEL_PASSWORD: spec.sentinelPassword,
    REDIS_PASSWORD: spec.password,
  };
  async function ask(index: number, command: string, ...args: string[]) {
    const client = new Redis({ host: "127.0.0.1", port: spec.ports[index], password: spec.password });
    return client.call(command, ...args).finally(() => client.disconnect());
  }
  return { env, primary: servers[0]!, ask };
}

test("a Sentinel failover that loses writes repeats a Redis-only effect, and none behind an inbox", async () => {
  const [group, alone, backed] = await Promise.all([redisGroup(3), line(), line()]);
  const consumers = [
    worker({ ...alone.env, ...group.env }, { queue: alone.name, guard: "redis", leaseMs: 30_000 }),
    worker({ ...backed.env, ...group.env }, { queue: backed.name, guard: "redis-inbox", leaseMs: 30_000 }),
  ];
  const outcomes = () => consumers.map(({ labels }) => settled(labels()));
  const send = () => Promise.all([alone, backed].map((q) => q.send({ messageId: "a" })));
  await expect.poll(() => consumers.every(({ labels }) => labels().includes("ready"))).toBe(true);

  // The replica cannot log in again, so it misses what follows.
  await group.ask(1, "CONFIG", "SET", "masterauth", "wrong");
  await group.ask(0, "CLIENT", "KILL", "TYPE", "replica");
  await send();
  await expect.poll(outcomes).toEqual([["processed"], ["processed"]]);
  expect([await group.ask(0, "DBSIZE"), await group.ask(1, "DBSIZE")]).toEqual([2, 0]);

  await stop(group.primary, "SIGKILL");
  await expect
    .poll(() => group.ask(1, "INFO", "replication"), { timeout: 120_000, interval: 200 })
    .toContain("role:master");
  await send();
  await expect.poll(outcomes).toEqual([
    ["processed", "processed"],
    ["processed", "duplicate:inbox"],
  ]);
  expect([await alone.effects(), await backed.effects()]).toEqual([["a", "a"], ["a"]]);
});

test("with the primary frozen, a layered consumer goes on, and a Redis-only one waits for the next primary", async () => {
  const [group, alone, backed] = await Promise.all([redisGroup(), line(), line()]);
  const metrics = new Registry();
  const waiting = await alone.kit({ env: { ...alone.env, ...group.env }, metrics });
  const going = await backed.kit({ env: { ...backed.env, ...group.env } });
  const claimsOnReplica: unknown[] = [];
  // The frozen primary replicates nothing, so a claim on the replica shows that it was made after the failover.
  await waiting.consume(alone.name, { guard: redisGuard() }, async () => {
    claimsOnReplica.push(((await group.ask(1, "KEYS", `*${alone.name}*`)) as string[]).length);
  });
  await going.consume(backed.name, { guard: layered() }, (m, { tx }) => backed.effect(tx, m.messageId));

  signal(runningPid(group.primary.dir)!, "SIGSTOP");
  await Promise.all([alone, backed].map((q) => q.send({ messageId: "a" })));
  expect([await going.settled(1), await backed.effects()]).toEqual([["processed"], ["a"]]);
  expect(going.seen.storeErrors[0]).toMatch(/^redis is unavailable/);

  await expect.poll(waiting.labels, { timeout: 120_000 }).toEqual(["processed"]);
  expect([claimsOnReplica, waiting.seen.outcomes[0]!.attempt]).toEqual([[1], 1]);
  expect(await metrics.metrics()).toMatch(/^oncemq_store_errors_total\{.*store="redis"\} [1-9]/m);
});

test("a guard that waits for a replica runs its handler only once the replica has the claim", async () => {
  const [group, q] = await Promise.all([redisGroup(), line()]);
  const kit = await q.kit({ env: { ...q.env, ...group.env } });
  const records = async () =>
    Promise.all(((await group.ask(1, "KEYS", "*")) as string[]).map((key) => group.ask(1, "GET", key)));
  let during: unknown;
  await kit.consume(q.name, { guard: redisGuard({ replicas: 1 }) }, async () => (during = await records()));
  await q.send({ messageId: "a" });
  await kit.settled(1);
  expect([during, await records()]).toEqual([[expect.stringMatching(/^p:/)], ["c:"]]);
});

test("MySQL killed and restarted under load loses nothing, repeats nothing and charges no attempt", async () => {
  // With no delays, one charged attempt would park a message.
  const q = await line();
  const consumer = worker(q.env, { queue: q.name, guard: "inbox", handlerMs: 100 });
  const outcomes = () => tally(settled(consumer.labels()).map((label) => label.split(":")[0]!));
  await q.send(...withIds(...ids(300)));
  await expect.poll(() => outcomes().processed).toBeGreaterThan(0);
  await stop(mysql.server, "SIGKILL");
  await q.send(...withIds(...ids(301)));
  await expect.poll(consumer.labels).toContain("store-error");
  await start(mysql.server);

  await expect.poll(() => settled(consumer.labels()).length).toBe(601);
  expect(Object.keys(outcomes()).sort()).toEqual(["duplicate", "processed"]);
  expect([await q.effects(), await depth(q.parked)]).toEqual([ids(301), 0]);
});
