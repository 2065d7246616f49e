import amqplib from "amqplib";
import { expect, onTestFinished, test, vi } from "vitest";
import { inbox, unguarded } from "../../../../consumer-kit/index.ts";
import { api } from "../../../../infra/clients/management.ts";
import { onFirst, relay } from "../support/proxy.ts";
import { gate, ids, openStack } from "../support/stack.ts";

const { line, broker, vhost, withChannel, depth, deploy, use } = await openStack();

/** A method frame's channel is not known, so these are the class and method ids with what follows them. */
const METHODS = {
  "channel.open": Buffer.from([0, 20, 0, 10, 0, 0xce]),
  "basic.qos": Buffer.from([0, 60, 0, 10, 0, 0, 0, 0]),
  "basic.consume": Buffer.from([0, 60, 0, 20, 0, 0]),
};
const QUEUE_DECLARE = Buffer.from([0, 50, 0, 10, 0, 0]);

test.each(Object.entries(METHODS))("consume() outlasts a connection that is lost at %s", async (_, bytes) => {
  const q = await line({ type: "quorum" });
  const proxy = await relay(broker.amqpUrls(vhost)[0]!);
  const kit = await q.kit({ amqp: proxy.url });
  const cut = (proxy.toServer = onFirst(bytes, "cut"));
  await kit.consume(q.name, { guard: inbox() }, (m, { tx }) => q.effect(tx, m.messageId));
  expect(cut.fired).toBe(true);

  await q.send({ messageId: "a" });
  await expect.poll(q.effects).toEqual(["a"]);
  expect(kit.ready).toBe(true);
});

test.each([
  ["the kit's", /Cannot consume queue .*NOT_ALLOWED.*channels/],
  ["the caller's", /Cannot consume queue .*Your AMQP connection opened no channel/],
])("past a channel limit on %s connection, consume() rejects, and the other consumer goes on", async (whose, why) => {
  const q = await line({ type: "quorum" });
  const login = { user: q.name, password: "limited" };
  await broker.management.put(api`users/${q.name}`, { password: login.password, tags: "" });
  onTestFinished(async () => void (await broker.management.delete(api`users/${q.name}`)));
  await broker.management.put(api`permissions/${vhost}/${q.name}`, { configure: ".*", write: ".*", read: ".*" });
  await broker.management.put(api`user-limits/${q.name}/max-channels`, { value: 1 });
  const limited = use(q.topology, undefined, login);
  const amqp = whose === "the kit's" ? undefined : await amqplib.connect(limited.env.AMQP_URLS!, { recovery: true });
  amqp?.on("error", () => {});
  onTestFinished(() => amqp?.close());
  const kit = await limited.kit({ amqp });
  const consume = () => kit.consume(q.name, { guard: inbox(), name: q.name }, (m, { tx }) => q.effect(tx, m.messageId));

  await consume();
  await expect(consume()).rejects.toThrow(why);
  await q.send({ messageId: "a" });
  await expect.poll(q.effects).toEqual(["a"]);
});

test.each(["order-timeouts", "down or inaccessible", 'x" Channel ended'])(
  "a missing queue %j is a mistake",
  async (queue) => {
    const kit = await (await line()).kit();
    const options = { guard: unguarded(), retry: { exchange: "", delays: [], parkedKey: "parked" } };
    await expect(kit.consume(queue, options, () => {})).rejects.toThrow("NOT_FOUND - no queue");
  },
);

test("while the first consume() waits for a silent node, the kit is not ready, and close() ends that wait", async () => {
  const q = await line();
  const proxy = await relay(broker.amqpUrls(vhost)[0]!);
  const kit = await q.kit({ amqp: proxy.url });
  const silence = (proxy.toServer = onFirst(Buffer.from("AMQP\0"), "drop"));
  const consuming = kit.consume(q.name, { guard: unguarded() }, () => {}).catch((error) => error.message);
  await expect.poll(() => silence.fired).toBe(true);
  expect(kit.ready).toBe(false);

  // A further attempt would get through.
  let attempts = 0;
  proxy.toServer = (chunk) => (chunk.includes("AMQP\0") && attempts++, "pass");
  await kit.close();
  expect([await consuming, attempts]).toEqual(["The kit is closed", 0]);
});

/** Puts the idle checks in the test's hands, and records what the kit asks and how its subscriptions change. */
async function watch(deployed: { kit: ReturnType<typeof use>["kit"] }) {
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  onTestFinished(() => void vi.useRealTimers());
  const proxy = await relay(broker.amqpUrls(vhost)[0]!);
  const kit = await deployed.kit({ amqp: `${proxy.url}?heartbeat=0` });
  const [asked, changes] = [[] as string[], [] as boolean[]];
  proxy.toServer = (chunk) => {
    if (chunk.includes(QUEUE_DECLARE)) asked.push(chunk.toString("latin1"));
    return "pass";
  };
  kit.on("subscription", ({ active }) => changes.push(active));
  return { kit, asked, changes, check: () => vi.advanceTimersByTime(10_000) };
}

test("a standby, a busy consumer, and those of a stream and of classic queues keep their subscriptions", async () => {
  const queues = { classic: {}, ordered: { type: "quorum", ordered: true }, busy: { type: "quorum" } };
  const { kit, asked, changes, check } = await watch(await deploy({ queues }));
  await withChannel(async (channel) => {
    await channel.assertQueue("stream", { arguments: { "x-queue-type": "stream" } });
    await channel.assertQueue("undescribed", { autoDelete: true });
  });
  const options = { guard: unguarded(), prefetch: 1, concurrency: 1, stallMs: 1e8 };
  const retry = { exchange: "", delays: [], parkedKey: "busy.parked" };
  const held = gate();
  for (const queue of ["classic", "stream", "undescribed"]) await kit.consume(queue, { ...options, retry }, () => {});
  // The second consumer of the ordered queue is a standby.
  for (const queue of ["ordered", "ordered", "busy"]) await kit.consume(queue, options, () => held.opened);
  await withChannel(async (channel) => {
    for (const queue of [...Object.keys(queues), "stream", "undescribed"]) {
      for (const messageId of ids(2)) channel.sendToQueue(queue, Buffer.from("{}"), { messageId });
    }
    await channel.waitForConfirms();
  });
  await kit.settled(6);
  await expect.poll(() => Promise.all(["ordered", "busy", "stream"].map(depth))).toEqual([1, 1, 2]);

  await expect.poll(() => check() && asked.length).toBeGreaterThanOrEqual(8);
  expect(asked.filter((frame) => !frame.includes("undescribed"))).toEqual([]);
  held.open();
  expect(await kit.settled(10)).toEqual(Array(10).fill("processed"));
  expect([kit.seen.problems, changes]).toEqual([[], Array(6).fill(true)]);
});

test("a consumer with `orderBy` on a queue that is not ordered is not renewed", async () => {
  const q = await line({ type: "quorum" });
  const { kit, asked, changes, check } = await watch(q);
  await kit.consume(q.name, { guard: unguarded(), orderBy: () => "all", prefetch: 1 }, () => {});
  await q.send({ messageId: "a" });
  await kit.settled(1);

  await expect.poll(() => check() && asked.length).toBeGreaterThanOrEqual(8);
  expect(changes).toEqual([true]);
});

test("a quorum queue's consumer renews its subscription once after its messages, and reports no problem", async () => {
  const q = await line({ type: "quorum", ordered: true });
  const { kit, changes, check } = await watch(q);
  await kit.consume(q.name, { guard: unguarded() }, () => {});
  await q.send({ messageId: "a" });
  await kit.settled(1);

  await expect.poll(() => check() && changes).toEqual([true, false, true]);
  for (let checks = 0; checks < 10; checks++) check();
  await q.send({ messageId: "b" });
  expect(await kit.settled(2)).toEqual(["processed", "processed"]);
  expect([kit.seen.problems, changes]).toEqual([[], [true, false, true]]);
});
