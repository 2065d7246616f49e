import type { GetMessage } from "amqplib";
import fc from "fast-check";
import { expect, test } from "vitest";
import { sharedBroker } from "../../../support/servers.ts";
import { DEDUP, sandbox } from "./client.ts";
import { onEachSeries, type Series } from "./conformance.ts";

const KEYS = ["a", "b", "c", "d"];

const shape = fc.record({
  priorities: fc.boolean(),
  deadLetters: fc.boolean(),
  overflow: fc.constantFrom(undefined, "drop-head", "reject-publish"),
});
const publish = fc.record({
  action: fc.constant("publish" as const),
  key: fc.constantFrom(...KEYS, undefined),
  priority: fc.nat(2),
  persistent: fc.boolean(),
  // An expiration of 0 needs no clock: the message expires when it reaches the head.
  expires: fc.constantFrom(false, false, false, true),
  large: fc.constantFrom(false, false, true),
});
const step = fc.oneof(
  { weight: 10, arbitrary: publish },
  {
    weight: 5,
    arbitrary: fc.record({ action: fc.constant("get" as const), noAck: fc.constantFrom(false, false, true) }),
  },
  { weight: 4, arbitrary: fc.record({ action: fc.constantFrom("ack", "requeue", "reject"), which: fc.nat(3) }) },
  { weight: 1, arbitrary: fc.record({ action: fc.constant("purge" as const) }) },
);

type Value<T> = T extends fc.Arbitrary<infer V> ? V : never;
type Stored = Value<typeof publish> & { id: number };
const MAX_LENGTH = 3;

/** A classic queue with no record of keys at all: a copy is whatever matches a message that it holds. */
class Model {
  ready: Stored[] = [];
  unacked: Stored[] = [];
  constructor(readonly settings: Value<typeof shape>) {}

  publish(message: Stored) {
    if (this.settings.overflow === "reject-publish" && this.ready.length >= MAX_LENGTH) return "nack";
    if (message.key && [...this.ready, ...this.unacked].some(({ key }) => key === message.key)) return "nack";
    // RabbitMQ looks for expired messages only when it knows that the head has changed.
    if (this.insert(message) || this.ready.length === 1) this.expire();
    return "ack";
  }

  /** Says whether overflow dropped the head. */
  insert(message: Stored) {
    this.ready.push(message);
    this.ready.sort((a, b) => (this.settings.priorities ? b.priority - a.priority : 0) || a.id - b.id);
    return this.settings.overflow === "drop-head" && this.ready.splice(0, this.ready.length - MAX_LENGTH).length > 0;
  }

  expire() {
    while (this.ready[0]?.expires) this.ready.shift();
  }
}

onEachSeries("a dedup queue", (series) => {
  test("holds a key exactly as long as it holds the message", () => followsModel(series));
});

async function followsModel(series: Series) {
  const { queue, send, channel, count } = await sandbox(await sharedBroker("bundled", series));
  const dead = await queue({ "x-max-length": 1 });
  const seen = new Set<string>();

  const property = fc.asyncProperty(
    shape,
    fc.array(step, { minLength: 10, maxLength: 60, size: "max" }),
    async (settings, steps) => {
      const name = await queue({
        [DEDUP]: true,
        ...(settings.priorities && { "x-max-priority": 2 }),
        ...(settings.deadLetters && { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead }),
        ...(settings.overflow && { "x-max-length": MAX_LENGTH, "x-overflow": settings.overflow }),
      });
      const model = new Model(settings);
      const deliveries: GetMessage[] = [];
      const probes = KEYS.map(
        (key) => ({ action: "publish", key, priority: 0, persistent: false, expires: false, large: false }) as const,
      );

      for (const [id, next] of [...steps, ...probes].entries()) {
        if (next.action === "publish") {
          const { key, priority, persistent, expires, large } = next;
          const body = String(id).padEnd(large ? 5000 : 0);
          const answer = await send(name, key, { body, priority, persistent, expiration: expires ? "0" : undefined });
          expect(answer).toBe(model.publish({ ...next, id }));
          seen.add(answer);
        } else if (next.action === "get") {
          const delivery = await channel.get(name, { noAck: next.noAck });
          const head = model.ready.shift();
          model.expire();
          expect(delivery ? Number(delivery.content.toString()) : undefined).toBe(head?.id);
          if (delivery && head && !next.noAck) {
            deliveries.push(delivery);
            model.unacked.push(head);
          }
        } else if (next.action === "purge") {
          expect((await channel.purgeQueue(name)).messageCount).toBe(model.ready.splice(0).length);
        } else if (deliveries.length > 0) {
          const index = next.which % deliveries.length;
          const [delivery, message] = [deliveries.splice(index, 1)[0]!, model.unacked.splice(index, 1)[0]!];
          if (next.action === "ack") channel.ack(delivery);
          else channel.reject(delivery, next.action === "requeue");
          if (next.action === "requeue") {
            model.insert(message);
            model.expire();
          }
          seen.add(next.action);
        }
      }
      expect(await count(name)).toBe(model.ready.length);
      await channel.deleteQueue(name);
    },
  );

  await fc.assert(property, { seed: 20261225, numRuns: 100 });
  expect([...seen].sort()).toEqual(["ack", "nack", "reject", "requeue"]);
}
