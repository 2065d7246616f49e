import { expect, test } from "vitest";
import { redisGuard } from "../../../consumer-kit/index.ts";
import { consumerName, redisKey } from "../../../consumer-kit/core/records.ts";
import { worker } from "./support/processes.ts";
import { BASIC_ACK, onFirst, relay } from "./support/proxy.ts";
import { gate, ids, openStack, tally, withIds } from "./support/stack.ts";

const { line, depth, take, redis, vhost } = await openStack();
const settled = (labels: string[]) => labels.filter((label) => /^(processed|duplicate|retried|parked)/.test(label));

test.each([
  ["redis", "claimed", "processed", 1],
  // The Redis guard's stated gap: the effect happened, and its record did not.
  ["redis", "effect", "processed", 2],
  ["redis", "recorded", "duplicate:redis", 1],
  ["inbox", "effect", "processed", 1],
  ["inbox", "committed", "duplicate:inbox", 1],
  ["layered", "claimed", "processed", 1],
  ["layered", "effect", "processed", 1],
  ["layered", "committed", "duplicate:inbox", 1],
  ["layered", "recorded", "duplicate:redis", 1],
] as const)(
  "%s guard, SIGKILL once %s: the redelivery is %s, with %i effect(s)",
  async (guard, killAt, outcome, count) => {
    const q = await line();
    await q.send({ messageId: "a" });
    expect(await worker(q.env, { queue: q.name, guard, killAt }).ended).toBe("SIGKILL");

    const successor = worker(q.env, { queue: q.name, guard, leaseMs: 30_000 });
    await expect.poll(() => settled(successor.labels())).toEqual([outcome]);
    successor.child.kill("SIGTERM");
    expect(await successor.ended).toBe(0);
    expect([await q.effects(), await depth(q.name), await depth(q.parked)]).toEqual([Array(count).fill("a"), 0, 0]);
  },
);

test("SIGKILL between a retry copy's confirm and the ack leaves both, and they take effect once", async () => {
  const q = await line({ dedupe: true, retry: ["50ms"] });
  await (await q.kit()).publish(q.name, "go", {}, { messageId: "a" });
  expect(await worker(q.env, { queue: q.name, guard: "inbox", fail: true, killAt: "copied" }).ended).toBe("SIGKILL");
  const successor = worker(q.env, { queue: q.name, guard: "inbox" });
  await expect.poll(() => settled(successor.labels()).sort()).toEqual(["duplicate:inbox", "processed"]);
  expect(await q.effects()).toEqual(["a"]);
});

test("a process whose ack is lost reconnects, and takes the redelivery for a duplicate", async () => {
  const q = await line();
  const wire = await relay(q.env.AMQP_URLS!);
  wire.toServer = onFirst(BASIC_ACK, "cut");
  await q.send({ messageId: "a" });
  const { labels } = worker({ ...q.env, AMQP_URLS: wire.url }, { queue: q.name, guard: "inbox" });
  await expect.poll(() => settled(labels())).toEqual(["processed", "duplicate:inbox"]);
  expect(await q.effects()).toEqual(["a"]);
});

test("a process that loses a parked copy's confirm sends it again before it acks the original", async () => {
  const q = await line();
  const wire = await relay(q.env.AMQP_URLS!);
  wire.toClient = onFirst(BASIC_ACK, "cut");
  await q.send({ messageId: "a" });
  const { labels } = worker({ ...q.env, AMQP_URLS: wire.url }, { queue: q.name, guard: "inbox", fail: true });
  await expect.poll(() => settled(labels())).toEqual(["parked:handler-error"]);
  expect((await take(q.parked, 2)).map(({ properties }) => properties.messageId)).toEqual(["a", "a"]);
});

test("a worker stopped past its lease is told so, and leaves its successor's claim alone", async () => {
  const q = await line();
  const record = () => redis.get(redisKey(consumerName(vhost, q.name), "a"));
  await q.send({ messageId: "a" });
  const paused = worker(q.env, { queue: q.name, guard: "redis", stopAt: "effect", handlerMs: 600_000, prefetch: 1 });
  await expect.poll(paused.labels).toContain("stopping");

  const kit = await q.kit();
  const [started, finish] = [gate(), gate()];
  await kit.consume(q.name, { guard: redisGuard() }, () => (started.open(), finish.opened));
  await q.send({ messageId: "a" });
  await started.opened;
  const claim = await record();
  expect(claim).toMatch(/^p:/);

  paused.child.kill("SIGCONT");
  await expect.poll(paused.labels).toContain("busy:redis");
  expect(paused.labels()).toEqual(expect.arrayContaining(["lease-lost", "aborted:LeaseLostError"]));
  expect([await record(), settled(paused.labels())]).toEqual([claim, []]);
  finish.open();
  await expect.poll(() => settled(paused.labels())).toEqual(["duplicate:redis"]);
  expect([await kit.settled(1), await record()]).toEqual([["processed"], "c:"]);
});

test("with an inbox behind it, a worker stopped past its lease and its successor make one effect", async () => {
  const q = await line();
  const record = () => redis.get(redisKey(consumerName(vhost, q.name), "a"));
  await q.send({ messageId: "a" });
  const paused = worker(q.env, { queue: q.name, guard: "layered", stopAt: "effect", prefetch: 1 });
  await expect.poll(paused.labels).toContain("stopping");
  await expect.poll(record).toBeNull();
  const successor = worker(q.env, { queue: q.name, guard: "layered" });
  await q.send({ messageId: "a" });
  await expect.poll(record).toMatch(/^p:/);

  paused.child.kill("SIGCONT");
  const outcomes = () => [settled(paused.labels()), settled(successor.labels())];
  await expect.poll(outcomes).toEqual([["processed"], ["duplicate:inbox"]]);
  expect(await q.effects()).toEqual(["a"]);
});

test.each(["redis", "inbox"] as const)(
  "two processes that race on each key under the %s guard run it once",
  async (guard) => {
    const q = await line();
    const racers = [1, 2].map(() => worker(q.env, { queue: q.name, guard, handlerMs: 20, leaseMs: 30_000 }));
    await expect.poll(() => racers.every(({ labels }) => labels().includes("ready"))).toBe(true);
    // The broker deals deliveries in turn, so the two copies of a key go to different processes.
    await q.send(...withIds(...ids(60).flatMap((id) => [id, id])));
    const outcomes = () => tally(racers.flatMap(({ labels }) => settled(labels())));
    await expect.poll(outcomes).toEqual({ processed: 60, [`duplicate:${guard}`]: 60 });
    expect(racers.map(({ labels }) => settled(labels()).length > 0)).toEqual([true, true]);
    expect(await q.effects()).toEqual(ids(60));
  },
);

test("a message that kills every consumer is parked by a quorum queue's delivery limit", async () => {
  const q = await line({ type: "quorum", arguments: { "x-delivery-limit": 0 } });
  await q.send({ messageId: "a" });
  expect(await worker(q.env, { queue: q.name, guard: "inbox", killAt: "effect" }).ended).toBe("SIGKILL");
  expect([(await take(q.parked))[0]!.properties.messageId, await q.effects()]).toEqual(["a", []]);
});
