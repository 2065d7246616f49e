import { expect, test } from "vitest";
import { endsWithin } from "../../../../consumer-kit/core/timing.ts";
import { relay } from "../support/proxy.ts";
import { ids, openStack, tally } from "../support/stack.ts";

const stack = await openStack();
const WINDOW = { dedupe: { window: "10m", maxKeys: 1000 } };
const outcome = (publish: Promise<{ status: string }>) =>
  publish.then(
    ({ status }) => status,
    ({ code }) => code,
  );

test("a value that the broker or the codec cannot take fails its own publish alone", async () => {
  const q = await stack.line();
  const kit = await q.kit({ amqp: `${q.env.AMQP_URLS}?frameMax=8192` });
  const circular: any = {};
  circular.self = circular;
  const values = [NaN, [{ a: -Infinity }], { "!": "float", value: 1e39 }, { "!": "double", value: "x" }, 1n, circular];
  const bad = [
    ...[...values, "x".repeat(9000)].map((value) => ({ headers: { value } })),
    ...[{ priority: 256 }, { timestamp: 1.5 }, { type: "é".repeat(128) }, { replyTo: "amq.rabbitmq.reply-to" }],
  ];
  const fine = {
    headers: { a: [1.5, null, { b: Buffer.of(1) }], t: { "!": "timestamp", value: 5 }, big: "x".repeat(7900) },
  };
  const results = bad.flatMap((options) => [options, fine].map((each) => outcome(kit.publish(q.name, "go", {}, each))));
  fine.headers.a[0] = NaN;
  expect(await Promise.all(results)).toEqual(bad.flatMap(() => ["refused", "stored"]));
  expect(kit.seen.problems).toEqual([]);
  expect((await stack.take(q.name, bad.length))[0]!.properties.headers).toMatchObject({
    a: [1.5, null, { b: Buffer.of(1) }],
  });
});

test.for([
  ["a dedup queue", 10_000, { dedupe: true }, {}, { stored: 1, duplicate: 9999 }],
  ["a dedup exchange", 1000, {}, WINDOW, { stored: 1, duplicate: 999 }],
  ["a plain queue", 1000, {}, {}, { stored: 1000 }],
  [
    "a queue that refuses",
    1000,
    { arguments: { "x-max-length": 0, "x-overflow": "reject-publish" } },
    {},
    { refused: 1000 },
  ],
] as const)("concurrent publishes of one id to %s each get a result", async ([, count, queue, exchange, expected]) => {
  const q = await stack.line(queue, exchange);
  const kit = await q.kit();
  const results = ids(count).map(() => outcome(kit.publish(q.name, "go", {}, { messageId: "a" })));
  expect(tally(await Promise.all(results))).toEqual(expected);
  expect(await stack.depth(q.name)).toBe("stored" in expected ? expected.stored : 0);
});

test("publishes that timed out count against maxPendingBytes while the connection holds them", async () => {
  const q = await stack.line();
  const wire = await relay(q.env.AMQP_URLS!);
  const kit = await q.kit({ amqp: wire.url, publisher: { maxPendingBytes: 4 * 2 ** 20 } });
  await kit.publish(q.name, "go", {});
  wire.toServer = () => "drop";
  const results: string[] = [];
  for (let i = 0; i < 20; i++)
    results.push(await outcome(kit.publish(q.name, "go", Buffer.alloc(2 ** 20), { timeoutMs: 20 })));
  expect(tally(results)).toEqual({ timeout: 4, "buffer-full": 16 });
  wire.cut();
  wire.heal();
  await kit.room();
  expect(await outcome(kit.publish(q.name, "go", Buffer.alloc(2 ** 20)))).toBe("stored");
});

test("a probe that the broker refuses is no proof of a duplicate", async () => {
  const q = await stack.line({}, WINDOW);
  const forbidden = () => Promise.reject(Object.assign(new Error("ACCESS_REFUSED"), { code: 403 }));
  const amqp = {
    createConfirmChannel: () => stack.amqp.createConfirmChannel(),
    createChannel: async () => Object.assign(await stack.amqp.createChannel(), { checkQueue: forbidden }),
  };
  const kit = await q.kit({ amqp });
  const publish = () => outcome(kit.publish(q.name, "go", {}, { messageId: "a" }));
  expect([await publish(), await publish()]).toEqual(["stored", "unproven"]);
});

test("close ends by its deadline when the broker stops answering", async () => {
  const q = await stack.line({ dedupe: true });
  const wire = await relay(q.env.AMQP_URLS!);
  const kit = await q.kit({ amqp: wire.url });
  for (let i = 0; i < 2; i++) await kit.publish(q.name, "go", {}, { messageId: "a" });
  wire.toClient = () => "drop";
  const stuck = ids(2).map(() => outcome(kit.publish(q.name, "go", {}, { messageId: "b" })));
  // A channel's close alone would wait 5 s.
  expect(await endsWithin(4500, kit.close({ timeoutMs: 100 }))).toBe(true);
  expect(await Promise.all(stuck)).toEqual(["closed", "closed"]);
});
