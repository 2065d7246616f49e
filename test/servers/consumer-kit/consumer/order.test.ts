import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { z } from "zod";
import { inbox, type Message, unguarded, versioned } from "../../../../consumer-kit/index.ts";
import { uniqueName } from "../../../support/servers.ts";
import { relay } from "../support/proxy.ts";
import { gate, ids, openStack, tally, withIds } from "../support/stack.ts";

const { line, depth, take, rows, withChannel } = await openStack();
const guard = unguarded();
/** The message "a2" has the order key "a". */
const orderBy = (m: { messageId: string | undefined }) => m.messageId![0];

test("a key's messages run one at a time in delivery order, also when the first is decoded last", async () => {
  const q = await line();
  await q.send({ messageId: "a1", body: { slow: true } }, ...withIds("a2", "b1", "a3", "b2"));
  const kit = await q.kit();
  const schema = z.any().refine(async ({ slow }) => !slow || sleep(50, true));
  const release = gate();
  const started: unknown[] = [];
  await kit.consume(q.name, { guard, orderBy, schema }, async ({ messageId }) => {
    started.push(messageId);
    if (messageId === "a1") await release.opened;
  });
  await kit.settled(2);
  expect(started).toEqual(["a1", "b1", "b2"]);
  release.open();
  await kit.settled(5);
  expect(started.slice(3)).toEqual(["a2", "a3"]);
});

test("a failed message is retried in its place, and its key goes on once it is parked", async () => {
  const q = await line({ retry: ["200ms", "50ms"] });
  await q.send(...withIds("a1", "a2", "b1"));
  const kit = await q.kit();
  const runs: string[] = [];
  await kit.consume(q.name, { guard: inbox(), orderBy }, async ({ messageId, attempt }, { tx }) => {
    runs.push(`${messageId}.${attempt}`);
    await q.effect(tx, messageId);
    if (messageId === "a1") throw new Error("no luck");
  });
  await kit.settled(5);
  expect(runs.filter((run) => run[0] === "a")).toEqual(["a1.1", "a1.2", "a1.3", "a2.1"]);
  expect(kit.seen.outcomes.filter((each) => each.messageId === "a1")).toMatchObject([
    { status: "retried", attempt: 1, delayMs: 200, redelivered: false },
    { status: "retried", attempt: 2, delayMs: 50 },
    { status: "parked", attempt: 3 },
  ]);
  expect((await take(q.parked))[0]!.properties.headers).toMatchObject({ "x-oncemq-attempts": 3 });
  expect(await q.effects()).toEqual(["a2", "b1"]);
});

test("after a lost connection, a key's old handler ends before its redelivered message starts", async () => {
  const q = await line({ retry: ["10m"] });
  const wire = await relay(q.env.AMQP_URLS!);
  await q.send(...withIds("a1", "a2", "b1"));
  const kit = await q.kit({ amqp: wire.url });
  const release = gate();
  const started: string[] = [];
  await kit.consume(q.name, { guard, orderBy }, async ({ messageId, redelivered }) => {
    started.push(messageId!);
    if (messageId === "b1" && !redelivered) throw new Error("waits for its delay");
    if (messageId === "a1") await release.opened;
  });
  await kit.settled(1);
  wire.cut();
  await kit.settled(2);
  expect(started).toEqual(["a1", "b1", "b1"]);
  release.open();
  await expect.poll(() => started.slice(3)).toEqual(["a1", "a2"]);
});

test.each(["classic", "quorum"])("a closing consumer of an ordered %s queue hands over last", async (type) => {
  const q = await line({ type, ordered: true });
  const [first, second] = [await q.kit(), await q.kit()];
  const release = gate();
  const steps: string[] = [];
  await first.consume(q.name, { guard, orderBy, prefetch: 2 }, async ({ messageId }) => {
    steps.push(`${messageId} starts`);
    await release.opened;
    steps.push(`${messageId} ends`);
  });
  // With no orderBy, the whole queue is one key.
  await second.consume(q.name, { guard }, async ({ messageId }) => {
    await sleep(messageId === "a2" ? 50 : 0);
    steps.push(messageId!);
  });
  await q.send(...withIds("a1", "a2", "a3"));
  await expect.poll(() => steps).toEqual(["a1 starts"]);
  const closed = first.close();
  await q.send(...withIds("a4"));
  expect(await depth(q.name)).toBe(2);
  release.open();
  await closed;
  await expect.poll(() => steps).toEqual(["a1 starts", "a1 ends", "a2", "a3", "a4"]);
});

test("order survives a takeover by a consumer of single messages from one of batches, and its restart", async () => {
  const q = await line({ type: "quorum", ordered: true });
  const sent = ids(300, "a");
  await q.send(...withIds(...sent));
  for (const method of ["consumeBatch", "consume"] as const) {
    const [kit, started] = [await q.kit(), gate()];
    await kit[method](q.name, { guard }, () => (started.open(), new Promise(() => {})));
    await started.opened;
    await kit.close({ timeoutMs: 0 });
  }
  const kit = await q.kit();
  const handled: unknown[] = [];
  await kit.consume(q.name, { guard }, (m) => handled.push(m.messageId));
  await kit.settled(sent.length);
  expect(handled).toEqual(sent);
});

test("a batch holds one message of each key, and the keys keep their order", async () => {
  const q = await line({ retry: ["20ms"] });
  const sent = ids(10, "").flatMap((n) => ["a", "b", "c"].map((key) => key + n));
  await q.send(...withIds(...sent));
  const kit = await q.kit();
  const batches: string[][] = [];
  await kit.consumeBatch(q.name, { guard: inbox(), orderBy }, (messages) => {
    if (messages.some((m) => m.messageId === "b0003" && m.attempt === 1)) throw new Error("once");
    batches.push(messages.map((m) => m.messageId!));
  });
  await kit.settled(31);
  for (const key of "abc") expect(batches.flat().filter((id) => id[0] === key)).toEqual(ids(10, key));
  expect(Math.max(...batches.map(({ length }) => length))).toBe(3);
});

test("order is refused with retries that could outlast the consumer timeout, and needs a key", async () => {
  const q = await line({ retry: ["10m", "20m"] });
  const kit = await q.kit();
  await expect(kit.consume(q.name, { guard, orderBy }, () => {})).rejects.toThrow("consumer_timeout is 1800000 ms");
  const patient = await line({ type: "quorum", retry: ["10m", "20m"], arguments: { "x-consumer-timeout": 7_200_000 } });
  await (await patient.kit()).consume(patient.name, { guard, orderBy: (m) => m.body.account }, () => {});
  await patient.send({});
  expect((await take(patient.parked))[0]!.properties.headers!["x-oncemq-error"]).toBe("The order key is missing");
});

test("order is refused on a quorum queue that puts returned messages last", async () => {
  const q = await line({ type: "quorum", arguments: { "x-delivery-limit": -1 } });
  await expect((await q.kit()).consume(q.name, { guard, orderBy }, () => {})).rejects.toThrow("no delivery limit");
});

/** Gives `consumers` consumers the messages of one row, whose bodies are their versions. */
async function applyVersions(
  q: Awaited<ReturnType<typeof line>>,
  consumers: number,
  handler: (m: Message<number>) => unknown = () => {},
) {
  const table = uniqueName("rows").replace("-", "_");
  await rows(`CREATE TABLE ${table} (id VARCHAR(9) PRIMARY KEY, version INT)`);
  const kit = await q.kit();
  const guard = versioned({ table, id: () => "row", version: (m) => m.body, create: () => ({}) });
  const applied: number[] = [];
  for (let i = 0; i < consumers; i++) {
    await kit.consume(q.name, { guard }, async (m) => (await handler(m), applied.push(m.body)));
  }
  return { kit, applied };
}
const upTo = (count: number) => Array.from({ length: count }, (_, i) => i + 1);
const withVersions = (versions: number[]) => versions.map((body) => ({ body }));

test.each([1, 2])(
  "versioned() applies 50 versions that were published in order, with %i consumer(s)",
  async (consumers) => {
    const q = await line();
    const { kit, applied } = await applyVersions(q, consumers);
    await q.send(...withVersions(upTo(50)));
    expect(tally(await kit.settled(50))).toEqual({ processed: 50 });
    expect(applied).toEqual(upTo(50));
  },
);

test("a version waits for as long as other consumers are applying the earlier ones", async () => {
  const q = await line();
  const { kit, applied } = await applyVersions(q, 3, ({ body }) => sleep([3400, 200][body - 1] ?? 0));
  await q.send(...withVersions(upTo(6)));
  expect(tally(await kit.settled(6))).toEqual({ processed: 6 });
  expect(applied).toEqual(upTo(6));
});

test("versions that come back mixed from their last retry are applied in order", async () => {
  const q = await line({ retry: ["20ms"] });
  const { kit, applied } = await applyVersions(q, 2);
  await withChannel(async (channel) => {
    for (const version of [6, 3, 8, 5, 2, 7, 4, 1]) {
      channel.sendToQueue(q.name, Buffer.from(String(version)), { headers: { "x-oncemq-attempts": 1 } });
    }
    await channel.waitForConfirms();
  });
  expect(tally(await kit.settled(8))).toEqual({ processed: 8 });
  expect(applied).toEqual(upTo(8));
});
