import { setTimeout as sleep } from "node:timers/promises";
import { Registry } from "prom-client";
import { describe, expect, test } from "vitest";
import { cache, chain, type Guard, inbox, layered, lock, redisGuard } from "../../../../consumer-kit/index.ts";
import { consumerName, FENCE_KEY, inboxId, redisKey } from "../../../../consumer-kit/core/records.ts";
import { gate, ids, openStack, tally, withIds } from "../support/stack.ts";

const { line, depth, redis, rows, vhost } = await openStack();
const recordOf = (queue: string, key: string) => redisKey(consumerName(vhost, queue), key);

describe.each<[string, () => Guard<any>]>([
  ["cache", cache],
  ["redis", redisGuard],
  ["inbox", inbox],
])("the %s guard", (layer, guard) => {
  test("runs each key once, however alike or long the keys are", async () => {
    const q = await line();
    const long = "k".repeat(100_000);
    const keys = ["a", "A", "á", "a\u0301", "a ", "a\0", "'; --", `${long}1`, `${long}2`].map((key) =>
      JSON.stringify(key),
    );
    const messages = [...keys, "9007199254740992", "9007199254740993"].map((id) => ({
      body: Buffer.from(`{"id":${id}}`),
    }));
    const kit = await q.kit();
    const handled = new Set();
    await kit.consume(q.name, { guard: guard(), key: (m) => m.body.id }, (m) => handled.add(m.body.id));
    await q.send(...messages, ...messages);
    expect(tally(await kit.settled(22))).toEqual({ processed: 11, [`duplicate:${layer}`]: 11 });
    expect(handled.size).toBe(11);
    expect(handled).toContain("9007199254740993");
  });

  test("lets two consumers of one event each run it", async () => {
    const shared = guard();
    for (const q of [await line(), await line()]) {
      const kit = await q.kit();
      await kit.consume(q.name, { guard: shared }, () => {});
      await q.send({ messageId: "event" });
      expect(await kit.settled(1)).toEqual(["processed"]);
    }
  });

  test("runs the waiting duplicate of a message that then fails", async () => {
    const q = await line();
    const kit = await q.kit();
    const release = gate();
    const attempts: number[] = [];
    await kit.consume(q.name, { guard: guard() }, async (m) => {
      if (attempts.push(m.attempt) > 1) return;
      await release.opened;
      throw new Error("first copy fails");
    });
    await q.send(...withIds("a", "a"));
    const waits = async () =>
      layer === "inbox"
        ? (
            await rows("SELECT 1 FROM information_schema.processlist WHERE db = ? AND info LIKE 'INSERT INTO%'", [
              vhost,
            ])
          ).length > 0
        : kit.labels().includes(`busy:${layer}`);
    await expect.poll(async () => attempts.length === 1 && (await waits())).toBe(true);
    release.open();
    expect((await kit.settled(2)).sort()).toEqual(["parked:handler-error", "processed"]);
    expect(attempts).toEqual([1, 1]);
  });

  test("parks a known key with another payload when asked to", async () => {
    const q = await line({ retry: ["1h"] });
    const kit = await q.kit();
    await kit.consume(q.name, { guard: guard(), detectConflicts: true, concurrency: 1 }, () => {});
    await q.send(...[10, 10, 99].map((body) => ({ messageId: "a", body })));
    expect(await kit.settled(3)).toEqual(["processed", `duplicate:${layer}`, "parked:conflict"]);
  });
});

describe("the Redis guard", () => {
  test("keeps a completed key for a day, and releases a failed one", async () => {
    const q = await line();
    const kit = await q.kit();
    await kit.consume(q.name, { guard: redisGuard() }, (m) => m.messageId === "bad" && Promise.reject(new Error()));
    await q.send(...withIds("good", "bad"));
    await kit.settled(2);
    expect(await redis.mget(recordOf(q.name, "good"), recordOf(q.name, "bad"))).toEqual(["c:", null]);
    expect(await redis.ttl(recordOf(q.name, "good"))).toBeGreaterThan(86_000);
  });

  test("renews a slow handler's lease, while its duplicate waits without spinning", async () => {
    const q = await line();
    const kit = await q.kit();
    let passes = 0;
    const counter: Guard = { assurance: "at-least-once", open: () => (jobs, next) => (passes++, next(jobs, {})) };
    await kit.consume(q.name, { guard: chain(counter, redisGuard({ leaseMs: 1500 })) }, () => sleep(3500));
    await q.send(...withIds("a", "a"));
    await kit.settled(2);
    expect(kit.labels()).toEqual(["busy:redis", "processed", "duplicate:redis"]);
    expect(kit.seen.leasesLost).toBe(0);
    expect(passes).toBeLessThan(25);
  });

  test.each(["completes", "fails"])(
    "a worker that %s after losing its claim leaves its successor's alone",
    async (how) => {
      const q = await line();
      const kit = await q.kit();
      await kit.consume(q.name, { guard: redisGuard() }, async () => {
        await redis.set(recordOf(q.name, "a"), "p:successor", "EX", 600);
        if (how === "fails") throw new Error();
      });
      await q.send({ messageId: "a" });
      await kit.settled(1);
      expect(await redis.get(recordOf(q.name, "a"))).toBe("p:successor");
      expect(kit.seen.leasesLost).toBe(how === "completes" ? 1 : 0);
    },
  );

  test("a handler that returns because its lease was lost is run again, at no charge", async () => {
    const q = await line();
    const metrics = new Registry();
    const kit = await q.kit({ metrics });
    const attempts: number[] = [];
    await kit.consume(q.name, { guard: redisGuard({ leaseMs: 1000 }) }, async (m, { signal }) => {
      if (attempts.push(m.attempt) > 1) return;
      await redis.del(recordOf(q.name, "a"));
      await sleep(60_000, 0, { signal }).catch(() => {});
    });
    await q.send({ messageId: "a" });
    await kit.settled(1);
    expect([kit.labels(), attempts]).toEqual([
      ["busy:redis", "processed"],
      [1, 1],
    ]);
    expect(await metrics.metrics()).toMatch(/^oncemq_leases_lost_total\S+ [1-9]/m);
  });

  test("keeps the claim of a handler that timed out and still runs", async () => {
    const q = await line();
    const kit = await q.kit();
    await kit.consume(q.name, { guard: redisGuard({ leaseMs: 600_000 }), timeoutMs: 50 }, () => gate().opened);
    await q.send({ messageId: "a" });
    expect(await kit.settled(1)).toEqual(["parked:timeout"]);
    expect(await redis.get(recordOf(q.name, "a"))).toMatch(/^p:/);
  });

  test("with async completion, acks first and has recorded everything by the time it closes", async () => {
    const q = await line();
    const kit = await q.kit({ redis });
    let atAck: Promise<string | null> | undefined;
    kit.once("outcome", ({ key }) => (atAck = redis.get(recordOf(q.name, key!))));
    await kit.consume(q.name, { guard: redisGuard({ completion: "async" }) }, () => {});
    await q.send(...withIds(...ids(50)));
    await kit.settled(50);
    await kit.close();
    expect(await atAck).toMatch(/^p:/);
    expect(tally((await redis.mget(ids(50).map((id) => recordOf(q.name, id)))) as string[])).toEqual({ "c:": 50 });
  });

  test("runs nothing while too few replicas have its claim", async () => {
    const q = await line();
    const kit = await q.kit();
    await kit.consume(q.name, { guard: redisGuard({ replicas: 1, timeoutMs: 1000 }) }, () => {});
    await q.send({ messageId: "a" });
    await expect
      .poll(() => kit.seen.storeErrors.filter((error) => error.includes("0 of 1 replicas")).length)
      .toBeGreaterThan(1);
    expect(await kit.close().then(() => kit.labels().filter((label) => label !== "busy:redis"))).toEqual([]);
    await expect.poll(() => depth(q.name)).toBe(1);
  });
});

test("the cache forgets the oldest keys past its size", async () => {
  const q = await line();
  const kit = await q.kit();
  await kit.consume(q.name, { guard: cache({ maxKeys: 2 }), concurrency: 1 }, () => {});
  await q.send(...withIds("a", "b", "c", "c", "a"));
  expect(await kit.settled(5)).toEqual(["processed", "processed", "processed", "duplicate:cache", "processed"]);
});

describe("the lock", () => {
  test("runs one entity's messages one at a time across consumers, with rising fences, and others beside them", async () => {
    const q = await line();
    const kits = await Promise.all([q.kit(), q.kit()]);
    const running = new Set();
    const fences: Record<string, number[]> = { x: [], y: [] };
    let [overlaps, most] = [0, 0];
    for (const kit of kits) {
      await kit.consume(
        q.name,
        { guard: lock({ entity: (m) => m.body }), prefetch: 4 },
        async ({ body }, { fence }) => {
          if (running.has(body)) overlaps++;
          most = Math.max(most, running.add(body).size);
          fences[body]!.push(fence);
          await sleep(15);
          running.delete(body);
        },
      );
    }
    await q.send(...ids(40).map((_, i) => ({ body: i % 4 < 2 ? "x" : "y" })));
    await expect.poll(() => fences.x!.length + fences.y!.length).toBe(40);
    expect([overlaps, most]).toEqual([0, 2]);
    for (const seen of Object.values(fences)) expect(seen).toEqual([...new Set(seen)].sort((a, b) => a - b));
  });

  test("gives way after its wait time at no charge, and its fence rises even when the counter is lost", async () => {
    const q = await line();
    const own = redis.duplicate({ keyPrefix: `${q.name}:` });
    const kit = await q.kit();
    const release = gate();
    const fences: number[] = [];
    const guard = lock({ entity: () => "x", waitMs: 50, client: own });
    await kit.consume(q.name, { guard }, (_, { fence }) => (fences.push(fence), release.opened));
    await q.send({}, {});
    await expect.poll(kit.labels).toEqual(["busy:lock"]);
    expect(await own.del(FENCE_KEY)).toBe(1);
    release.open();
    expect(await kit.settled(2)).toEqual(["processed", "processed"]);
    expect(fences[1]).toBeGreaterThan(fences[0]!);
    own.disconnect();
  });
});

test("the layered guard marks Redis only after the commit, and each layer stops what the one before has forgotten", async () => {
  const q = await line();
  const record = recordOf(q.name, "a");
  let during: string | null = null;
  const deliver = async (copies: number) => {
    const kit = await q.kit();
    await kit.consume(q.name, { guard: layered(), concurrency: 1 }, async (m, { tx }) => {
      await q.effect(tx, m.messageId);
      during = await redis.get(record);
    });
    await q.send(...withIds(...Array(copies).fill("a")));
    return kit.settled(copies).finally(() => kit.close());
  };
  expect(await deliver(2)).toEqual(["processed", "duplicate:cache"]);
  expect(during).toMatch(/^p:/);
  expect(await deliver(1)).toEqual(["duplicate:redis"]);
  await redis.del(record);
  expect(await deliver(1)).toEqual(["duplicate:inbox"]);
  expect([await redis.get(record), await q.effects()]).toEqual(["c:", ["a"]]);
  expect(
    await rows("SELECT 1 FROM oncemq_inbox WHERE id = UNHEX(?)", [inboxId(consumerName(vhost, q.name), "a")]),
  ).toHaveLength(1);
});
