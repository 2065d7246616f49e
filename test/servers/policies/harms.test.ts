import { Redis } from "ioredis";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { brokerVersion } from "../../../infra/clients/cluster.ts";
import { check } from "../../../policies/index.ts";
import { Broker } from "../../../policies/broker.ts";
import { QUEUE_TYPES, queueArguments } from "../../../policies/known-arguments.ts";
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
    // A real import shows these, in test/servers/operations/inputs/import.test.ts and test/lifecycle.
    "import-refused",
    "operator-policy-definition",
    "policy-pattern-invalid",
    "exchange-type-refuses",
  ]);
  expect([...shown].sort()).toEqual(rules.flatMap(({ name, severity }) => (severity === "error" ? [name] : [])).sort());
});

/** The arguments that only one of the rules and the broker refuses on a queue of this type. */
async function disagreements(broker: TestBroker, type: string) {
  const version = await brokerVersion(broker.management);
  const lab = await Lab.open(broker, []);
  const values = [
    -1,
    0,
    1,
    20,
    256,
    1.5,
    "20",
    "7D",
    true,
    "lazy",
    "reject-publish",
    "at-least-once",
    "balanced",
    "all",
  ];
  const found = [];
  for (const [name, known] of queueArguments(new Broker({ objects: {}, broker: { version } }))) {
    if (name === "x-queue-type") continue;
    // Each accepted declaration makes a queue, which is slow, so one good value stands for all.
    const good = values.findLast((value) => known.accepts(value));
    const bad = values.filter((value) => !known.accepts(value) && known.queueTypes.includes(type) && !known.lenient);
    for (const value of [good, ...bad.slice(0, 4)]) {
      const declared = objects([queue(`${name} ${JSON.stringify(value)}`, { "x-queue-type": type, [name]: value })]);
      const isError = check({ objects: declared, broker: { version } }).some(
        ({ rule, severity }) => severity === "error" && !rule.startsWith("dead-"),
      );
      lab.objects.queues = declared.queues;
      const outcome = await lab.declare();
      if (outcome !== "declared") await lab.connect();
      if (isError === (outcome === "declared")) found.push({ name, value, outcome });
    }
  }
  return found;
}

describe("with the bundled plugin", () => {
  let broker: TestBroker;
  beforeAll(async () => void (broker = await sharedBroker()));

  test.each([...harms.commonHarms, ...harms.brokerHarms, ...harms.gateHarms])("$rule: $title", (harm) =>
    showHarm(broker, { version, plugin: "bundled" }, harm),
  );

  test.each(QUEUE_TYPES)("the rules and the broker refuse the same arguments on a %s queue", async (type) =>
    expect(await disagreements(broker, type)).toEqual([]),
  );

  test(`${harms.restartHarm.rule}: ${harms.restartHarm.title}`, async () => {
    const own = await privateBroker();
    onTestFinished(() => own.remove());
    await showHarm(own, { version, plugin: "bundled" }, harms.restartHarm);
  });
});

describe.skipIf(!process.env.ONCEMQ_RABBITMQ_43)("on RabbitMQ 4.3 (skipped without ONCEMQ_RABBITMQ_43)", () => {
  let broker: TestBroker;
  beforeAll(async () => {
    const own = await privateBroker({ series: "4.3" });
    broker = own;
    return own.remove;
  });

  test.each(harms.harmsOn43)("$rule: $title", (harm) => showHarm(broker, { version: "4.3", plugin: "bundled" }, harm));

  test.each(QUEUE_TYPES)("the rules and the broker refuse the same arguments on a %s queue", async (type) =>
    expect(await disagreements(broker, type)).toEqual([]),
  );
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
