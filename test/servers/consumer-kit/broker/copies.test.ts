import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { keepPropertyBytes, propertyBytesOf, publishEncoded } from "../../../../consumer-kit/broker/frames.ts";
import { fingerprint, type Message, PermanentError, unguarded } from "../../../../consumer-kit/index.ts";
import { moveAll } from "../../../../operations/migrate/move.ts";
import { Parked } from "../../../../operations/parked/index.ts";
import { detailsText } from "../../../../operations/parked/print.ts";
import { withSession } from "../../../../operations/support/session.ts";
import { compile } from "../../../../topology/index.ts";
import { openStack } from "../support/stack.ts";

const stack = await openStack();
await stack.withChannel(async (channel) => keepPropertyBytes(channel));
type Line = Awaited<ReturnType<typeof stack.line>>;
const guard = unguarded();

const bytes = (...parts: (string | number[] | Buffer)[]) =>
  Buffer.concat(parts.map((part) => Buffer.from(part as any)));
const short = (value: string | Buffer) => bytes([value.length], value);
function long(...parts: (string | Buffer)[]) {
  const all = bytes([0, 0, 0, 0], ...parts);
  all.writeUInt32BE(all.length - 4);
  return all;
}
const text = (name: string, value: string | Buffer) => bytes(short(name), "S", long(value));

const sendRaw = (q: Line, properties: Buffer) =>
  stack.withChannel(async (channel) => {
    publishEncoded(channel, { exchange: q.name, routingKey: "go", content: bytes("{}") }, properties, () => {});
    await channel.waitForConfirms();
  });

const session = <T>(q: Line, work: Parameters<typeof withSession<T>>[2]) =>
  withSession({ ...q.env, RABBITMQ_MANAGEMENT_URL: stack.broker.managementUrls[0]! }, stack.vhost, work);

/** Moves the queue's messages out and back, as a migration does. */
async function migrate(q: Line) {
  const holding = `oncemq.holding.${q.name}`;
  await stack.withChannel(async (channel) => {
    await channel.assertQueue(holding);
    for (const [exchange, queue] of [
      [`${holding}.in`, holding],
      [`${holding}.out`, q.name],
    ] as const) {
      await channel.assertExchange(exchange, "fanout");
      await channel.bindQueue(queue, exchange, "");
    }
  });
  await session(q, async (open) => {
    for (const [from, through] of [
      [q.name, `${holding}.in`],
      [holding, `${holding}.out`],
    ] as const) {
      // The management API counts late, and this test needs only the move.
      const idle = [{ name: from, state: "running", messages: 0 }];
      const management = { get: async () => idle, find: async () => idle };
      expect(
        await moveAll({ ...open, management: management as never }, { from, through, settleMs: 0, timeoutMs: 10_000 }),
      ).toBe(1);
    }
  });
}

/** Takes one message through a retry, parking, `parked show` and `replay`, and a migration. Gives each delivery. */
async function everyCopy(properties: Buffer, own = false) {
  const q = await stack.line({ retry: ["50ms"] });
  const kit = await q.kit(own ? { amqp: stack.amqp } : {});
  const seen: Message[] = [];
  await sendRaw(q, properties);
  const failing = await kit.consume(q.name, { guard, name: q.name }, (m) => {
    seen.push(m);
    throw new Error("é".repeat(900));
  });
  expect(await kit.settled(2)).toEqual(["retried:handler-error", "parked:handler-error"]);
  await failing.close();
  await session(q, async (open) => {
    const parked = new Parked(open, compile(q.topology), q.name);
    expect(await parked.look({}, (found) => expect(detailsText(found)).toContain("handler-error"))).toBe(1);
    expect((await parked.replay({})).replayed).toBe(1);
  });
  await migrate(q);
  await kit.consume(q.name, { guard, name: q.name }, (m) => void seen.push(m));
  await kit.settled(3);
  expect(seen.map((m) => [m.attempt, m.exchange, m.routingKey])).toEqual([1, 2, 1].map((n) => [n, q.name, "go"]));
  return seen as [Message, Message, Message];
}

const onlyHeaders = (...entries: Buffer[]) => bytes([0x20, 0], long(...entries));
/** The most header bytes that a frame of 128 KiB holds. */
const FULL = 131_072 - 20 - 6;

test.for([
  ["the kit's", false],
  ["the user's", true],
] as const)("copies keep property bytes on %s connection", async ([, own]) => {
  const binary = bytes([0xff, 0xfe, 0, 0x80], randomBytes(12));
  const headers = [
    text("latin", binary),
    bytes(short(binary), "V"),
    bytes(short("id"), "l", [0x7f, 1, 2, 3, 4, 5, 6, 7]),
    bytes(short("int"), "I", [0, 0, 0, 1]),
    bytes(short("whole"), "d", [0x40, 0, 0, 0, 0, 0, 0, 0]),
    bytes(short("float"), "f", [0x3d, 0xcc, 0xcc, 0xcd]),
    bytes(short("table"), "F", long(text("!", "int8"), text("value", "x"))),
    text("trace", "t".repeat(99_000)),
  ];
  // The correlation id, reply-to, message id, timestamp, type, app id and cluster id.
  const wide = short(Buffer.alloc(255, 0xff));
  const tail = bytes(short(binary), wide, short(binary), [0, 0x20, 0, 0, 0, 0, 0, 1], wide, short(binary), short("c"));
  for (const m of await everyCopy(bytes([0x26, 0xec], long(...headers), tail), own)) {
    const got = propertyBytesOf(m.properties)!;
    expect(headers.map((header) => got.includes(header))).not.toContain(false);
    expect(got.subarray(-tail.length)).toEqual(tail);
    expect(m.headers["x-oncemq-shortened"]).toBeUndefined();
  }
});

test("a table that is nested 5,000 deep is copied and shown", async () => {
  let deep = bytes("V");
  for (let i = 0; i < 5000; i++) deep = bytes("F", long(short("a"), deep));
  const [, , last] = await everyCopy(onlyHeaders(bytes(short("deep"), deep)));
  expect(propertyBytesOf(last.properties)!.includes(deep)).toBe(true);
});

test("the error's message is cut before any header of the publisher's", async () => {
  const value = "v".repeat(FULL - 600);
  const [, retried, last] = await everyCopy(onlyHeaders(text("big", value)));
  expect(retried.headers["x-oncemq-shortened"]).toEqual(["x-oncemq-error"]);
  expect(retried.headers["x-oncemq-error"]).toMatch(/^é+$/);
  expect(last.headers.big === value).toBe(true);
});

test.for([
  ["one header", [text("tenant", "t"), text("big", "é".repeat((FULL - 30) / 2))], "big"],
  [
    "many headers",
    [text("tenant", "t"), ...Array.from({ length: 8189 }, (_, i) => text(`h${1000 + i}`, "value"))],
    "...",
  ],
] as const)("a frame filled by %s is shortened, says so, and keeps its fingerprint", async ([, headers, named]) => {
  const keys = [
    fingerprint(),
    fingerprint({ ignoreHeaders: ["tenant", "other"] }),
    fingerprint({ ignoreHeaders: ["big"] }),
  ];
  const [first, ...copies] = await everyCopy(onlyHeaders(...headers));
  for (const copy of copies) {
    expect(copy.headers["x-oncemq-shortened"]).toContain(named);
    expect(copy.headers.tenant).toBe("t");
    expect(keys.map((key) => key(copy))).toEqual(keys.map((key) => key(first)));
    expect(() => keys[0]!({ ...copy, content: bytes("[]") })).toThrow("were shortened");
  }
});

test("a new message with an older one's retry headers is new, also after a migration or a reject", async () => {
  const [q, next] = await Promise.all([stack.line({ retry: ["50ms"] }), stack.line()]);
  const kit = await q.kit();
  let headers: any;
  await kit.consume(q.name, { guard }, (m) => (m.attempt === 1 ? Promise.reject(new Error()) : (headers = m.headers)));
  await q.send({ messageId: "old" });
  await kit.settled(2);
  const { "x-oncemq-copy-of": _, ...released } = headers;

  await next.send({ messageId: "migrated", headers });
  await migrate(next);
  const [moved] = await stack.take(next.name);
  expect(moved!.properties.headers).toMatchObject({ "x-oncemq-exchange": next.name });
  expect(moved!.properties.headers).not.toHaveProperty("x-oncemq-attempts");

  await next.send({ messageId: "rejected", headers: released });
  await stack.withChannel(async (channel) => channel.reject((await channel.get(next.name)) as any, false));
  await expect.poll(() => stack.depth(next.parked)).toBe(1);
  await session(next, (open) => new Parked(open, compile(next.topology), next.name).replay({}));

  const seen: Record<string, unknown> = {};
  const other = await next.kit();
  await other.consume(next.name, { guard }, (m) => void (seen[m.messageId!] = [m.attempt, m.exchange]));
  await next.send(
    { messageId: "new", headers },
    { messageId: "old", headers },
    { messageId: "bare", headers: released },
  );
  await stack.withChannel(async (channel) => {
    channel.sendToQueue(next.name, bytes("{}"), { messageId: "direct", headers });
    channel.publish(`${next.name}.retry`, "ready", bytes("{}"), { messageId: "retry", headers: released });
    await channel.waitForConfirms();
  });
  await other.settled(6);
  const fresh = [1, next.name];
  expect(seen).toEqual({ rejected: fresh, new: fresh, old: fresh, bare: fresh, direct: [1, ""], retry: [2, q.name] });
});

test("retries through a delay queue of the user's own keep their count, with or without a digest", async () => {
  const q = await stack.line();
  const delay = `${q.name}-delay`;
  const settings = { messageTtl: 20, deadLetterExchange: q.name, deadLetterRoutingKey: "go.again" };
  await stack.withChannel((channel) => channel.assertQueue(delay, settings));
  const kit = await q.kit();
  const retry = { exchange: "", delays: [{ key: delay, delayMs: 20 }], parkedKey: q.parked };
  const seen: string[] = [];
  await kit.consume(q.name, { guard, retry }, (m) => {
    seen.push(`${m.messageId} ${m.attempt} ${m.routingKey}`);
    throw m.attempt > 1 ? new PermanentError() : new Error();
  });
  await q.send({ messageId: "a" });
  const headers = { "x-oncemq-attempts": 1, "x-oncemq-exchange": q.name, "x-oncemq-routing-key": "first" };
  await stack.withChannel(async (channel) => channel.sendToQueue(delay, bytes("{}"), { messageId: "b", headers }));
  await kit.settled(3);
  expect(seen.sort()).toEqual(["a 1 go", "a 2 go", "b 2 first"]);
});
