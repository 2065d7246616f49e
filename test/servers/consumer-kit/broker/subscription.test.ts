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

test("past the user's channel limit, consume() rejects with the broker's reason, and the other consumer goes on", async () => {
  const q = await line({ type: "quorum" });
  const login = { user: q.name, password: "limited" };
  await broker.management.put(api`users/${q.name}`, { password: login.password, tags: "" });
  onTestFinished(async () => void (await broker.management.delete(api`users/${q.name}`)));
  await broker.management.put(api`permissions/${vhost}/${q.name}`, { configure: ".*", write: ".*", read: ".*" });
  await broker.management.put(api`user-limits/${q.name}/max-channels`, { value: 1 });
  const kit = await use(q.topology, undefined, login).kit();
  const consume = () => kit.consume(q.name, { guard: inbox() }, (m, { tx }) => q.effect(tx, m.messageId));

  await consume();
  await expect(consume()).rejects.toThrow(/Cannot consume queue .*NOT_ALLOWED.*channels/);
  await q.send({ messageId: "a" });
  await expect.poll(q.effects).toEqual(["a"]);
});

test("a consumer that is rightly idle keeps its subscription, and only an empty queue is asked for its depth", async () => {
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  onTestFinished(() => void vi.useRealTimers());
  const deployed = await deploy({ queues: { drained: {}, ordered: { type: "quorum", ordered: true }, busy: {} } });
  await withChannel((channel) => channel.assertQueue("stream", { arguments: { "x-queue-type": "stream" } }));
  const proxy = await relay(broker.amqpUrls(vhost)[0]!);
  const kit = await deployed.kit({ amqp: `${proxy.url}?heartbeat=0` });
  const options = { guard: unguarded(), prefetch: 1, concurrency: 1, stallMs: 1e8 };
  const held = gate();
  await kit.consume("drained", options, () => {});
  await kit.consume("stream", { ...options, retry: { exchange: "", delays: [], parkedKey: "busy.parked" } }, () => {});
  // The second consumer of the ordered queue is a standby.
  for (const queue of ["ordered", "ordered", "busy"]) await kit.consume(queue, options, () => held.opened);
  await withChannel(async (channel) => {
    for (const queue of ["drained", "stream", "ordered", "busy"]) {
      for (const messageId of ids(2)) channel.sendToQueue(queue, Buffer.from("{}"), { messageId });
    }
    await channel.waitForConfirms();
  });
  await kit.settled(4);
  await expect.poll(() => Promise.all(["ordered", "busy", "stream"].map(depth))).toEqual([1, 1, 2]);

  const asked: string[] = [];
  proxy.toServer = (chunk) => {
    if (chunk.includes(QUEUE_DECLARE)) asked.push(chunk.toString("latin1"));
    return "pass";
  };
  await expect.poll(() => vi.advanceTimersByTime(10_000) && asked.length).toBeGreaterThanOrEqual(3);
  expect(asked.join()).not.toMatch(/ordered|busy|stream/);
  held.open();
  expect(await kit.settled(8)).toEqual(Array(8).fill("processed"));
  expect(kit.seen.problems).toEqual([]);
});
