import { expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { inbox, schemaSql, typed, unguarded } from "../../../consumer-kit/index.ts";
import { testKit } from "../../../consumer-kit/testing/index.ts";
import { openStack } from "./support/stack.ts";

const { line, take, depth, rows, pool, withChannel } = await openStack();
for (const sql of schemaSql("mysql")) await rows(sql);
const wrap = (kit: any, schemas: object): any => typed<any, never>().wrap(kit, schemas as any);

const schemas = {
  "go.paid": z.object({ cents: z.string().transform(Number) }),
  "go.refunded": z.object({ reason: z.string() }),
  "go.elsewhere": z.object({}),
};

test("each kind goes to its handler, also on a retry, with its body transformed once", async () => {
  const { name, kit: open } = await line({ retry: ["100ms"] });
  const kit = wrap(await open(), schemas);
  const seen: unknown[] = [];
  await kit.consume(
    name,
    { guard: inbox() },
    {
      "go.paid": ({ body, attempt }: any) => {
        if (attempt === 1) throw new Error("not yet");
        seen.push(body);
      },
      "go.refunded": ({ body }: any, context: any) => seen.push([body, context.signal.aborted]),
    },
  );
  await kit.publish(name, "go.refunded", { reason: "late" });
  await kit.settled(1);
  await kit.publish(name, "go.paid", { cents: "5" });
  expect(await kit.settled(3)).toEqual(["processed", "retried:handler-error", "processed"]);
  expect(seen).toEqual([[{ reason: "late" }, false], { cents: 5 }]);
  expect(kit.ready).toBe(true);
});

test("a kind with no handler, or an invalid body, is parked and leaves its key free", async () => {
  const { name, parked, kit: open } = await line({ retry: ["100ms"] });
  const kit = wrap(await open(), schemas);
  const seen: unknown[] = [];
  await kit.consume(name, { guard: inbox() }, { "go.paid": ({ body }: any) => seen.push(body) });
  const sent = [
    ["go.elsewhere", "{}"],
    ["go.new", "not JSON"],
    ["go.paid", '{"cents":5}'],
  ];
  await withChannel(async (channel) => {
    for (const [key, body] of sent) channel.publish(name, key!, Buffer.from(body!), { messageId: "same" });
    await channel.waitForConfirms();
  });
  expect(await kit.settled(3)).toEqual(Array(3).fill("parked:invalid"));
  expect((await take(parked, 3)).map(({ properties }) => properties.headers!["x-oncemq-error"]).sort()).toEqual([
    expect.stringContaining("body.cents"),
    expect.stringContaining('"go.elsewhere" has no handler'),
    expect.stringContaining('"go.new" has no handler'),
  ]);
  await kit.publish(name, "go.paid", { cents: "5" }, { messageId: "same" });
  expect([(await kit.settled(4))[3], seen]).toEqual(["processed", [{ cents: 5 }]]);
});

test("a batch of several kinds is handled in order", async () => {
  const { name, kit: open, effect } = await line();
  const kit = wrap(await open(), schemas);
  const kinds = ["paid", "paid", "refunded", "paid"];
  for (const [i, kind] of kinds.entries())
    await kit.publish(name, `go.${kind}`, { cents: "1", reason: "" }, { messageId: `${i}` });
  const record =
    (kind: string) =>
    async (messages: any[], { tx }: any) => {
      for (const { messageId } of messages) await effect(tx, `${messageId} ${kind}`);
    };
  await kit.consumeBatch(
    name,
    { guard: inbox(), concurrency: 1 },
    { "go.paid": record("paid"), "go.refunded": record("refunded") },
  );
  await kit.settled(4);
  const effects = await rows("SELECT id FROM effects WHERE queue = ? ORDER BY n", [name]);
  expect(effects.map(({ id }) => id)).toEqual(kinds.map((kind, i) => `${i} ${kind}`));
});

test("a publish is refused if its consumer would park it", async () => {
  const { name, kit: open } = await line();
  const kit = wrap(await open(), { ...schemas, "go.dated": z.object({ at: z.date() }) });
  await expect(kit.publish(name, "go.paid", { cents: 5 })).rejects.toThrow(/schema of "go.paid": body.cents/);
  await expect(kit.publish(name, "go.dated", { at: new Date() })).rejects.toThrow(/body.at: .*received string/);
  await expect(kit.publish(name, "constructor", {})).rejects.toThrow('"constructor" has no schema');
  expect(await depth(name)).toBe(0);
});

test("a slow schema changes neither the order of publishes nor their bodies", async () => {
  const { name, kit: open } = await line();
  const slow = z
    .object({ n: z.number() })
    .refine(({ n }) => new Promise((done) => setTimeout(done, 50 - 10 * n, n !== 2)));
  const kit = wrap(await open(), { "go.slow": slow, "go.fast": z.object({ n: z.number() }) });
  const body = { n: 0 };
  const results = ["slow", "fast", "slow", "slow", "fast"].map((kind, n) =>
    kit.publish(name, `go.${kind}`, Object.assign(body, { n })),
  );
  expect((await Promise.allSettled(results)).map(({ status }) => status === "fulfilled")).toEqual([
    true,
    true,
    false,
    true,
    true,
  ]);
  expect((await take(name, 4)).map(({ content }) => JSON.parse(String(content)).n)).toEqual([0, 1, 3, 4]);
});

test("a schema that throws or never answers holds up no later publish", async () => {
  const { name, kit: open } = await line();
  const answering = (validate: () => unknown) => ({ "~standard": { validate } });
  const kit = wrap(await open(), {
    ...schemas,
    "go.silent": answering(() => new Promise(() => {})),
    "go.broken": answering(() => Promise.reject(new Error("broken"))),
  });
  const results = await Promise.allSettled([
    kit.publish(name, "go.silent", {}, { timeoutMs: 20 }),
    kit.publish(name, "go.broken", {}),
    kit.publish(name, "go.paid", { cents: "1" }),
  ]);
  expect(results.map((result: any) => result.reason?.message ?? result.value.status)).toEqual([
    expect.stringContaining("did not answer in 20 ms"),
    "broken",
    "stored",
  ]);
  expect(await depth(name)).toBe(1);
});

const counted = z.object({ n: z.number().positive() });
test.for([
  ["publish", "go.fast"],
  ["publish", "go.slow"],
  ["outbox.add", "go.fast"],
  ["outbox.add", "go.slow"],
])("a handler that does not await %s of %s commits only with a valid message", async ([method, key]) => {
  const [source, target] = [await line(), await line()];
  const slow = counted.refine(() => new Promise((done) => setTimeout(done, 20, true)));
  const kit = wrap(await source.kit({ relay: true }), { go: z.any(), "go.fast": counted, "go.slow": slow });
  await kit.consume(
    source.name,
    { guard: inbox() },
    {
      async go({ body, messageId }: any, { tx, publish }: any) {
        await source.effect(tx, messageId);
        void (method === "publish" ? publish(target.name, key, body) : kit.outbox.add(tx, target.name, key, body));
      },
    },
  );
  await source.send({ messageId: "invalid", body: { n: -1 } }, { messageId: "valid", body: { n: 1 } });
  expect((await take(source.parked))[0]!.properties.headers!["x-oncemq-error"]).toContain(`schema of "${key}": body.n`);
  expect(String((await take(target.name))[0]!.content)).toBe('{"n":1}');
  expect([await source.effects(), await depth(target.name)]).toEqual([["valid"], 0]);
});

test("without an outbox, a publish that is not awaited still fails its handler", async () => {
  const { name, kit: open, send } = await line();
  const kit = wrap(await open(), { go: z.any() });
  await kit.consume(name, { guard: inbox() }, { go: (_: any, { publish }: any) => void publish(name, "go", {}) });
  await send({ messageId: "a" });
  expect(await kit.settled(1)).toEqual([expect.stringMatching(/^parked/)]);
});

test("the outbox validates in the caller's own transaction", async () => {
  const { name, kit: open } = await line();
  const kit = wrap(await open({ relay: true }), schemas);
  const tx = await pool.getConnection();
  onTestFinished(() => tx.release());
  await tx.beginTransaction();
  await expect(kit.outbox.add(tx, name, "go.paid", { cents: 1 })).rejects.toThrow("body.cents");
  await kit.outbox.add(tx, name, "go.paid", { cents: "2" }, { messageId: "added" });
  await tx.commit();
  const { content, properties } = (await take(name))[0]!;
  expect([String(content), properties.messageId]).toEqual(['{"cents":"2"}', "added"]);
});

test("the test harness gives the same outcomes", async () => {
  const { kit: plain, deliver, parked, published } = await testKit({ env: {} });
  const kit = wrap(plain, schemas);
  onTestFinished(() => kit.close());
  const refund = ({ body }: any) => kit.publish("out", "go.refunded", { reason: `${body.cents + 1}` });
  await kit.consume("in", { guard: unguarded() }, { "go.paid": refund });
  await deliver("in", { cents: "5" }, { routingKey: "go.paid" });
  await deliver("in", { cents: 5 }, { routingKey: "go.paid" });
  await deliver("in", {}, { routingKey: "go.new" });
  expect(published).toMatchObject([{ routingKey: "go.refunded", body: { reason: "6" } }]);
  expect(parked.map(({ routingKey, reason }) => `${routingKey} ${reason}`)).toEqual([
    "go.paid invalid",
    "go.new invalid",
  ]);
});

test("mistakes that the types would catch are refused at the start", async () => {
  const { name, kit: open } = await line();
  const [plain, options, ok] = [await open(), { guard: unguarded() }, () => {}];
  expect(() => wrap(plain, { "go.paid": {} })).toThrow("not a Standard Schema");
  const kit = wrap(plain, schemas);
  await expect(kit.consume(name, options, ok)).rejects.toThrow("a handler for each routing key");
  await expect(kit.consume(name, options, { "go.new": ok })).rejects.toThrow("has a handler but no schema");
  await expect(kit.consume(name, { ...options, schema: z.any() }, { "go.paid": ok })).rejects.toThrow(
    "Remove `schema`",
  );
});
