import fc from "fast-check";
import { describe, expect, test } from "vitest";
import example from "../../../examples/topology.ts";
import { label } from "../../../policies/finding.ts";
import { check, topologyInput } from "../../../policies/index.ts";
import { PolicyIndex } from "../../../policies/policy-index.ts";
import { rules } from "../../../policies/rules/index.ts";
import { TopicIndex } from "../../../policies/topic-index.ts";
import { defineTopology } from "../../../topology/index.ts";
import { cases } from "./cases.ts";
import { bind, chain, deadLetter, exchange, objects, policy, queue } from "./objects.ts";

const seeded = { seed: 5, numRuns: 200 };

// Waivers have their own tests.
describe.for(rules.filter(({ name }) => name !== "unused-waiver"))("$name", ({ name, severity: highest }) => {
  test("has cases, the gravest of which has its stated severity", () => {
    expect(cases[name]?.map(({ severity }) => severity).sort()[0]).toBe(highest);
  });

  test.for(cases[name] ?? [])("says $says, and passes its near miss", ({ severity, says, fires, nearMiss }) => {
    const found = check(fires).filter(({ rule }) => rule === name);
    expect(found).toContainEqual(expect.objectContaining({ severity, message: expect.stringContaining(says) }));
    for (const finding of found) expect(finding.message.startsWith(label(finding))).toBe(true);
    expect(check(nearMiss).filter(({ rule }) => rule === name)).toEqual([]);
  });
});

describe("a sound topology", () => {
  const brokers = [
    undefined,
    { version: "4.2.5", plugin: "bundled", store: "khepri", nodes: 3 },
    { version: "4.2.5", plugin: "community", store: "mnesia", nodes: 3 },
    { version: "3.13.7", plugin: "community", store: "mnesia", nodes: 3 },
  ] as const;

  test.for(brokers)("such as the example has no finding on the broker %j", (broker) => {
    expect(check(topologyInput(example, broker))).toEqual([]);
  });

  test.for([undefined, brokers[1]])(
    "with gates has no finding on the broker %j, whatever its policies match",
    (broker) => {
      const dedupe = { window: "1m", maxKeys: 6000, ratePerSecond: 100 } as const;
      const topology = defineTopology({
        vhost: "shop",
        exchanges: { orders: { type: "topic" }, events: { type: "topic", dedupe } },
        queues: {
          payments: { type: "quorum", dedupe, bind: { orders: "a", events: "#" }, retry: ["1s"], maxLength: 9 },
          parcels: { type: "quorum", dedupe, bind: { orders: "a" }, ordered: true },
        },
        policies: { gates: { pattern: "gate", definition: { "message-ttl": 5 } } },
      });
      expect(check(topologyInput(topology, broker))).toEqual([]);
    },
  );

  test("written by hand, with a retry loop and a policy, has no finding", () => {
    const parts = [
      exchange("orders", "topic"),
      exchange("retry", "fanout"),
      queue("billing"),
      queue("billing.wait", { "x-message-ttl": 5000, ...deadLetter("", "billing") }),
      bind("orders", "billing", "order.*"),
      bind("retry", "billing.wait"),
      policy("^billing$", { "dead-letter-exchange": "retry" }),
    ];
    expect(check({ objects: objects(parts) })).toEqual([]);
  });

  test("has no error, whatever features it combines", () => {
    const exchanges = fc.record({
      type: fc.constantFrom("topic", "direct", "fanout", "headers"),
      dedupe: fc.constantFrom(undefined, { window: "1m", maxKeys: 6000, ratePerSecond: 100 }),
    });
    const queues = fc
      .tuple(
        fc.constantFrom({}, { dedupe: true }, { dedupe: true, keepRejects: true }, { type: "quorum" }),
        fc.record({
          ordered: fc.boolean(),
          retry: fc.subarray(["1s", "1m"]),
          maxLength: fc.constantFrom(undefined, 10),
          bind: fc.dictionary(fc.constantFrom("x", "y"), fc.constantFrom("", "a.*", "ready")),
        }),
      )
      .map(([kind, rest]) => ({ ...kind, ...rest }));
    const topologies = fc.record({
      vhost: fc.constant("shop"),
      exchanges: fc.record({ x: exchanges, y: exchanges }),
      queues: fc.record({ a: queues, b: queues }),
    });
    fc.assert(
      fc.property(topologies, fc.constantFrom(...brokers), (input, broker) => {
        const findings = check(topologyInput(defineTopology(input as never), broker));
        expect(findings.filter(({ severity }) => severity === "error")).toEqual([]);
      }),
      seeded,
    );
  });
});

test("every retry delay of an ordered queue counts towards its timeout, repeats included", () => {
  const found = (ordered: boolean) =>
    check(topologyInput(defineTopology({ vhost: "shop", queues: { a: { ordered, retry: ["15m", "15m"] } } })));
  expect(found(true)).toMatchObject([{ rule: "retries-outlast-timeout", name: "a" }]);
  expect(found(false)).toEqual([]);
});

test("a dead letter is followed along a chain longer than the call stack", () => {
  const links = Array.from({ length: 20_000 }, (_, i) => [exchange(`x${i}`, "fanout"), chain(`x${i}`, `x${i + 1}`)]);
  const parts = [queue("q", deadLetter("x0")), ...links.flat(), exchange("x20000", "fanout"), bind("x20000", "q")];
  expect(check({ objects: objects(parts) }).map(({ rule }) => rule)).toEqual(["dead-letter-loop"]);
});

describe("an index finds what a scan finds", () => {
  const joined = (separator: string, ...parts: string[]) =>
    fc.array(fc.constantFrom(...parts), { maxLength: 4 }).map((each) => each.join(separator));

  test("among topic patterns", () => {
    const words = (text: string) => (text === "" ? [] : text.split("."));
    const matches = ([word, ...pattern]: string[], key: string[]): boolean => {
      if (word === undefined) return key.length === 0;
      if (word === "#") return matches(pattern, key) || (key.length > 0 && matches([word, ...pattern], key.slice(1)));
      return key.length > 0 && (word === "*" || word === key[0]) && matches(pattern, key.slice(1));
    };
    fc.assert(
      fc.property(fc.uniqueArray(joined(".", "a", "b", "*", "#")), joined(".", "a", "b"), (patterns, key) => {
        const found = new TopicIndex(patterns.map((each) => [each, each])).matching(key);
        expect(found.sort()).toEqual(patterns.filter((each) => matches(words(each), words(key))).sort());
      }),
      seeded,
    );
  });

  test("among policies", () => {
    const pattern = fc.tuple(
      fc.constantFrom("^", ""),
      joined("", "a", "b", "a?", "b*", "\\.", "\\.?", ".", "|", "a{0,1}", "(b)", "$"),
    );
    fc.assert(
      fc.property(fc.array(pattern), joined("", "a", "b", "."), (patterns, name) => {
        const { policies } = objects(patterns.map((parts, i) => policy(parts.join(""), {}, { priority: -i })));
        const found = new PolicyIndex(policies).matching("/", name, "classic");
        expect(found).toEqual(policies.filter((each) => new RegExp(each.pattern).test(name)));
      }),
      seeded,
    );
  });
});
