import type { ConsumeMessage, MessageProperties } from "amqplib";
import type { Outgoing } from "../broker/confirm-sender.ts";
import type { SubscribeOptions, Subscription, SubscriptionEvents } from "../broker/subscription.ts";
import type { Transport } from "../broker/transport.ts";

export interface MemoryBrokerEvents {
  /** A consumer sent a copy of a message from `queue`. Returns true if the copy goes back to that queue. */
  copied(queue: string, copy: Outgoing): boolean;
  published(message: Outgoing): void;
}

interface Entry {
  queue: string;
  message: Outgoing;
  redelivered: boolean;
  /** Takes the place of the first acknowledgement, after which the message is delivered again. */
  crash: (() => Promise<unknown>) | undefined;
  /** Called when the message has left the queue for good. A retry copy inherits it. */
  done: (() => void) | undefined;
}

interface MemoryConsumer extends Subscription {
  live: boolean;
  queue: string;
  cancelled: boolean;
  prefetch: number;
  events: SubscriptionEvents;
  unacknowledged: Map<object, Entry>;
}

/** Queues in memory, behind the interface of a broker connection. It routes nothing, and confirms every publish. */
export class MemoryBroker implements Transport {
  readonly up = true;
  readonly #events: MemoryBrokerEvents;
  readonly #consumers = new Set<MemoryConsumer>();
  #ready: Entry[] = [];
  #tag = 0;

  constructor(events: MemoryBrokerEvents) {
    this.#events = events;
  }

  /** Resolves when the message and its retry copies have been acknowledged, or the queue's last consumer has closed. */
  enqueue(queue: string, message: Outgoing, crash: Entry["crash"]): Promise<void> {
    if (!this.#isConsumed(queue)) throw new Error(`Nothing consumes queue "${queue}". Await kit.consume() first`);
    return new Promise((done) => this.#push({ queue, message, redelivered: false, crash, done }));
  }

  subscribe(queue: string, { prefetch }: SubscribeOptions, events: SubscriptionEvents): Promise<Subscription> {
    const consumer: MemoryConsumer = {
      queue,
      prefetch,
      events,
      live: true,
      cancelled: false,
      unacknowledged: new Map(),
      ack: (delivery) => this.#ack(consumer, delivery),
      cancel: () => void (consumer.cancelled = true),
      close: () => Promise.resolve(this.#remove(consumer)),
    };
    this.#consumers.add(consumer);
    setImmediate(this.#deliver);
    return Promise.resolve(consumer);
  }

  sender(): ReturnType<Transport["sender"]> {
    return {
      send: (message) => {
        this.#accept(message);
        return Promise.resolve({ kind: "acked" });
      },
      withdraw: () => undefined,
      close: () => Promise.resolve(),
    };
  }

  probe(): ReturnType<Transport["probe"]> {
    return { ask: () => Promise.resolve({ state: "up", empty: false }), close: () => Promise.resolve() };
  }

  close(): Promise<void> {
    return Promise.resolve();
  }

  #accept(message: Outgoing): void {
    const { original } = message;
    if (!original) return this.#events.published(message);
    for (const { unacknowledged } of this.#consumers) {
      const entry = unacknowledged.get(original);
      if (!entry || !this.#events.copied(entry.queue, message)) continue;
      // After a crash, both the original and its copy come again, and the caller waits for both.
      const done = entry.done && afterTwoCalls(entry.done);
      entry.done = done;
      this.#push({ queue: entry.queue, message, redelivered: false, crash: undefined, done });
    }
  }

  #ack({ unacknowledged }: MemoryConsumer, delivery: object): void {
    const entry = unacknowledged.get(delivery);
    if (!entry) return;
    unacknowledged.delete(delivery);
    const redeliver = (): void => this.#push({ ...entry, redelivered: true, crash: undefined });
    if (entry.crash) entry.crash().then(redeliver, redeliver);
    else entry.done?.();
    setImmediate(this.#deliver);
  }

  #remove(consumer: MemoryConsumer): void {
    consumer.live = false;
    this.#consumers.delete(consumer);
    this.#ready.unshift(...[...consumer.unacknowledged.values()].map((entry) => ({ ...entry, redelivered: true })));
    consumer.unacknowledged.clear();
    for (const entry of this.#ready) {
      if (this.#isConsumed(entry.queue)) continue;
      entry.done?.();
      entry.done = undefined;
    }
    setImmediate(this.#deliver);
  }

  #isConsumed(queue: string): boolean {
    return [...this.#consumers].some((consumer) => consumer.queue === queue);
  }

  #push(entry: Entry): void {
    this.#ready.push(entry);
    setImmediate(this.#deliver);
  }

  readonly #deliver = (): void => {
    this.#ready = this.#ready.filter((entry) => {
      const consumer = [...this.#consumers].find(
        ({ queue, cancelled, unacknowledged, prefetch }) =>
          queue === entry.queue && !cancelled && unacknowledged.size < prefetch,
      );
      if (!consumer) return true;
      const delivery = deliveryOf(entry, ++this.#tag);
      consumer.unacknowledged.set(delivery, entry);
      queueMicrotask(() => consumer.events.delivery(delivery, consumer));
      return false;
    });
  };
}

function afterTwoCalls(done: () => void): () => void {
  let calls = 0;
  return () => void (++calls === 2 && done());
}

function deliveryOf({ message, redelivered }: Entry, deliveryTag: number): ConsumeMessage {
  const { exchange, routingKey, content, options } = message;
  const { persistent, mandatory, ...properties } = options;
  return {
    fields: { consumerTag: "test", deliveryTag, redelivered, exchange, routingKey },
    properties: { ...properties, deliveryMode: 2, headers: { ...options.headers } } as MessageProperties,
    content: Buffer.from(content),
  };
}
