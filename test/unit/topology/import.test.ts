import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { readDefinitions } from "../../../topology/definitions.ts";
import { importDefinitions } from "../../../topology/import.ts";
import { formatOmission, topologySource } from "../../../topology/source.ts";
import { HOSTILE, shopText } from "../policies/files.ts";
import {
  bind,
  chain,
  DEDUP,
  dedupExchange,
  dedupQueue,
  exchange,
  objects,
  type Part,
  policy,
  queue,
  quorum,
} from "../policies/objects.ts";
import { comparable, compileSource } from "./round-trip.ts";

function roundTrip(document: unknown) {
  const definitions = readDefinitions(document);
  const { topologies, omissions } = importDefinitions(definitions);
  const source = topologySource(topologies, omissions);
  const [before, after] = [comparable(definitions.objects), comparable(compileSource(source))];
  return { before, after, source, omissions: omissions.map(formatOmission) };
}

function expectSame(parts: Part[]) {
  const { before, after, omissions } = roundTrip(objects(parts));
  expect(omissions).toEqual([]);
  expect(after).toEqual(before);
}

describe("import then compile gives the same objects", () => {
  test("of a queue with a single active consumer, which becomes ordered", () => {
    const parts = [queue("a", { "x-queue-type": "quorum", "x-single-active-consumer": true })];
    expectSame(parts);
    expect(roundTrip(objects(parts)).source).toContain('a: { type: "quorum", plain: true, ordered: true }');
  });

  test("of every kind", () => {
    expectSame([
      exchange("orders", "topic", { "alternate-exchange": "amq.fanout" }),
      exchange("brief", "x-random", {}, { durable: false, auto_delete: true }),
      exchange("once", DEDUP, { "x-cache-size": "10" }),
      dedupQueue("payments"),
      quorum("wrong", { [DEDUP]: true }),
      queue("replies", { "x-message-ttl": 5, nested: { list: [1, null] } }, { durable: false, vhost: "other" }),
      bind("orders", "payments", "a"),
      bind("orders", "payments", "b", { arguments: { size: 3 } }),
      chain("amq.topic", "orders", "#"),
      chain("orders", "amq.direct"),
      policy("^pay", { "max-length": 9, overflow: "reject-publish" }, { priority: 2 }),
    ]);
  });

  const named = (name: string) => [
    exchange(name, "topic", { [name]: name }, { vhost: name }),
    queue(name, { [name]: name }, { vhost: name }),
    bind(name, name, name, { vhost: name }),
    policy(name, { [name]: `${name}.` }, { name, vhost: name }),
  ];

  test.for(HOSTILE)("named %j", (name) => expectSame(named(name)));

  test("with any name, or else lists the name", () => {
    fc.assert(
      fc.property(
        fc.string({
          unit: fc.oneof(fc.constantFrom(..."\"'`\\/@\n\r*$ "), fc.string({ unit: "binary", maxLength: 1 })),
        }),
        (name) => {
          const { before, after, omissions } = roundTrip(objects(named(name)));
          if (/^$|^\.\.?$|[/@\p{Cc}]/u.test(name)) expect(omissions).not.toEqual([]);
          else expect(after).toEqual(before);
        },
      ),
      { seed: 5, numRuns: 200 },
    );
  });
});

test.for<[Part[], RegExp]>([
  [[queue("a/b")], /queue "a\/b": Must not contain "\/"/],
  [[queue("a", {}, { vhost: "x@y" })], /vhost "x@y", the vhost and everything in it/],
  [[queue("__proto__")], /queue "__proto__": JavaScript objects reserve/],
  [[queue("a"), queue("a")], /a second queue "a"/],
  [[queue("a", { "x-max-length-bytes": 2 ** 63 })], /argument "x-max-length-bytes" of queue "a"/],
  [[exchange("x", "direct", {}, { internal: true })], /"internal" on exchange "x"/],
  [[dedupExchange("x")], /argument "x-cache-size" of exchange "x": .* 1000 became text/],
  [[exchange("x"), bind("x", "q")], /binding from "x" to queue "q" .* its destination is not in the topology/],
  [[policy("", { [DEDUP]: true, expires: 1 })], /key "x-message-deduplication" of policy "p"/],
  [[queue("a\nprocess.exit(9)")], /queue "a\\nprocess.exit\(9\)": Must not contain a control/],
])("what cannot be expressed is listed, also in the file: %$", ([parts, omission]) => {
  const { omissions, source } = roundTrip(objects(parts));
  expect(omissions[0]).toMatch(omission);
  expect(source).toContain(`// - ${omissions[0]}\n`);
});

test("a whole broker becomes one readable topology for each vhost, with no password", () => {
  const { source, after } = roundTrip(JSON.parse(shopText));
  expect(source).toContain('      orders: { type: "topic", plain: true },\n');
  expect(source).toMatch(/default queue type "quorum"[^]*user "ops"[^]*permissions of[^]*"shovel" parameter "mirror"/);
  expect(source).not.toMatch(/changeme|hunter2/);
  expect(after.queues[0]).toMatchObject({ name: "payments", arguments: { "x-queue-type": "quorum" } });
  expect(after.queues.map(({ vhost }) => vhost)).toEqual(["shop", "shop", "倉庫"]);
});

const samples = process.env.ONCEMQ_SAMPLE_DEFINITIONS;

test.skipIf(!samples)("every export in a folder survives the round trip (needs ONCEMQ_SAMPLE_DEFINITIONS)", () => {
  const files = readdirSync(samples!).filter((name) => name.endsWith(".json"));
  expect(files).not.toEqual([]);
  for (const file of files) {
    const { before, after, omissions } = roundTrip(JSON.parse(readFileSync(join(samples!, file), "utf8")));
    // No broker can hold a binding to a queue that does not exist, so such a binding is listed instead.
    const dangling = before.bindings.filter(
      ({ vhost, destination, destination_type }) =>
        destination_type === "queue" &&
        !before.queues.some((each) => each.vhost === vhost && each.name === destination),
    );
    expect(
      omissions.filter((line) => line.includes("binding from")),
      file,
    ).toHaveLength(dangling.length);
    expect(after, file).toEqual({ ...before, bindings: before.bindings.filter((each) => !dangling.includes(each)) });
  }
});
