import { Redis } from "ioredis";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { check } from "../../../policies/index.ts";
import { QUEUE_ARGUMENTS, QUEUE_TYPES } from "../../../policies/known-arguments.ts";
import { rules } from "../../../policies/rules/index.ts";
import { privateBroker, privateRedis, sharedBroker } from "../../support/servers.ts";
import { objects, queue } from "../../unit/policies/objects.ts";
import { Lab, showHarm, type TestBroker } from "./harm.ts";
import * as harms from "./harms.ts";

const version = "4.2";

test("every error rule has its harm shown", () => {
  const shown = new Set([
    ...Object.values(harms)
      .flat()
      .map(({ rule }) => rule),
    "redis-eviction",
  ]);
  expect([...shown].sort()).toEqual(rules.flatMap(({ name, severity }) => (severity === "error" ? [name] : [])).sort());
});

describe("with the bundled plugin", () => {
  let broker: TestBroker;
  beforeAll(async () => void (broker = await sharedBroker()));

  test.each([...harms.commonHarms, ...harms.brokerHarms])("$rule: $title", (harm) =>
    showHarm(broker, { version, plugin: "bundled" }, harm),
  );

  test.each(QUEUE_TYPES)("the rules and the broker refuse the same arguments on a %s queue", async (type) => {
    const lab = await Lab.open(broker, []);
    const values = [-1, 0, 1, 20, 256, 1.5, "20", "7D", true, "lazy", "reject-publish", "at-least-once", "balanced"];
    const disagreements = [];
    for (const [name, known] of QUEUE_ARGUMENTS) {
      if (name === "x-queue-type") continue;
      // Each accepted declaration makes a queue, which is slow, so one good value stands for all.
      const good = values.findLast((value) => known.accepts(value));
      const bad = values.filter((value) => !known.accepts(value) && known.queueTypes.includes(type) && !known.lenient);
      for (const value of [good, ...bad.slice(0, 4)]) {
        const declared = objects([queue(`${name} ${JSON.stringify(value)}`, { "x-queue-type": type, [name]: value })]);
        const isError = check({ objects: declared }).some(
          ({ rule, severity }) => severity === "error" && !rule.startsWith("dead-"),
        );
        lab.objects.queues = declared.queues;
        const outcome = await lab.declare();
        if (outcome !== "declared") await lab.connect();
        if (isError === (outcome === "declared")) disagreements.push({ name, value, outcome });
      }
    }
    expect(disagreements).toEqual([]);
  });

  test(`${harms.restartHarm.rule}: ${harms.restartHarm.title}`, async () => {
    const own = await privateBroker();
    onTestFinished(() => own.remove());
    await showHarm(own, { version, plugin: "bundled" }, harms.restartHarm);
  });
});

test.each(harms.harmsWithoutPlugin)("without a plugin, $rule: $title", async (harm) => {
  await showHarm(await sharedBroker("none"), { version, plugin: "none" }, harm);
});

test("redis-eviction: a Redis that is short of memory forgets a handled message", async () => {
  const { spec, remove } = await privateRedis({ replicas: 0, sentinels: 1 });
  onTestFinished(remove);
  const redis = new Redis({ host: "127.0.0.1", port: spec.ports[0], password: spec.password });
  onTestFinished(() => redis.disconnect());

  for (const [redisEvictionPolicy, harmful] of [
    ["noeviction", false],
    ["volatile-lru", true],
  ] as const) {
    expect(check({ objects: {}, stack: { redisEvictionPolicy } }).length).toBe(Number(harmful));
    await redis.config("SET", "maxmemory", "0", "maxmemory-policy", redisEvictionPolicy);
    await redis.set("handled", "1", "EX", 3600);
    await redis.config("SET", "maxmemory", "1");
    await expect(redis.set("more", "1")).rejects.toThrow(/OOM/);
    expect(await redis.exists("handled")).toBe(Number(!harmful));
  }
});
