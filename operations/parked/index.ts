import { setTimeout as sleep } from "node:timers/promises";
import type { Message } from "amqplib";
import { type Answer, ConfirmSender } from "../../consumer-kit/broker/confirm-sender.ts";
import { copyOf, replayCopyOf } from "../../consumer-kit/broker/copies.ts";
import { messages } from "../../infra/clients/depths.ts";
import { browsingLock } from "../../infra/change/markers.ts";
import { findQueue, liveSettings } from "../../infra/clients/live.ts";
import { type BrokerObjects, DEDUPLICATION } from "../../topology/broker-objects.ts";
import { parkedQueue, READY_KEY, retryExchange, UNROUTABLE } from "../../topology/names.ts";
import { flushAcks, PAGE_SIZE, pages } from "../support/page.ts";
import { readyIn, type Session, withChannel, withLocks } from "../support/session.ts";
import { DUPLICATE, type Entry, type Filter, matches, parkedEntry, unroutableEntry } from "./entry.ts";

const RETURN_TIMEOUT_MS = 5000;

export interface Found {
  entry: Entry;
  message: Message;
}

/** The queues that have parked messages of their own, and the one that keeps unroutable messages. */
export function parkingQueues({ queues }: BrokerObjects): string[] {
  const names = new Set(queues.map(({ name }) => name));
  return [...names].filter((name) => name === UNROUTABLE || names.has(parkedQueue(name)));
}

/** One queue's parked messages. */
export class Parked {
  /** The work queue. */
  readonly queue: string;
  readonly #session: Session;
  readonly #store: string;

  /** `name` is the work queue's, or its parked queue's. */
  constructor(session: Session, objects: BrokerObjects, name: string) {
    const known = parkingQueues(objects);
    const queue = known.find((each) => each === name) ?? known.find((each) => parkedQueue(each) === name);
    if (queue === undefined) {
      throw new Error(`No queue ${JSON.stringify(name)} parks messages. These do: ${known.join(", ") || "none"}.`);
    }
    this.queue = queue;
    this.#session = session;
    this.#store = queue === UNROUTABLE ? queue : parkedQueue(queue);
  }

  /** Shows each match to `see`, oldest first, and removes nothing. Gives how many there were. */
  look(filter: Filter, see: (found: Found) => void = () => undefined): Promise<number> {
    return this.#visit(filter, (page) => page.forEach(see));
  }

  purge(filter: Filter): Promise<number> {
    return this.#visit(filter, (page, remove) => page.forEach(remove));
  }

  /**
   * Sends each match back, and removes it once the broker has confirmed the copy. The copy has no broker key, so
   * no dedup queue or exchange stops it. Duplicates are left alone unless the filter asks for them by reason.
   */
  async replay(filter: Filter): Promise<{ replayed: number; duplicates: number }> {
    const sender = new ConfirmSender(this.#session.connection, PAGE_SIZE);
    const counts = { replayed: 0, duplicates: 0 };
    const wanted = ({ reason }: Entry): boolean => {
      const skipped = reason === DUPLICATE && filter.reason !== DUPLICATE;
      if (skipped) counts.duplicates++;
      return !skipped;
    };
    const send = ({ entry, message }: Found): Promise<Answer> =>
      sender.send(
        this.queue === UNROUTABLE
          ? { exchange: entry.exchange, routingKey: entry.routingKey, ...copyOf(message) }
          : { exchange: retryExchange(this.queue), routingKey: READY_KEY, ...replayCopyOf(message) },
      );
    const replayPage = async (page: Found[], remove: (found: Found) => void): Promise<void> => {
      const answers = await Promise.all(page.map(send));
      const confirmed = page.filter((_, index) => answers[index]?.kind === "acked");
      confirmed.forEach(remove);
      counts.replayed += confirmed.length;
      const refusal = answers.find(({ kind }) => kind !== "acked");
      if (refusal) throw new Error(`Replayed ${messages(counts.replayed)}. The rest stay parked: ${explain(refusal)}.`);
    };
    await this.#visit(filter, replayPage, wanted).finally(() => sender.close());
    return counts;
  }

  /**
   * Goes once through the messages that are there at the start, so that one which is parked again is not met again.
   * Those that are not removed stay unacknowledged, and return when the channel closes or this process dies.
   * Gives how many matched.
   */
  async #visit(
    filter: Filter,
    handle: (page: Found[], remove: (found: Found) => void) => void | Promise<void>,
    wanted: (entry: Entry) => boolean = () => true,
  ): Promise<number> {
    const { limit = Infinity } = filter;
    const store = this.#store;
    const busy = `Another command is reading "${store}", and would hide messages from this one. Try again.`;
    let matched = 0;
    await withLocks(this.#session, [browsingLock(store)], busy, async () => {
      const atStart = await readyIn(this.#session, store);
      const read = await this.#reader();
      if (atStart === 0) return this.#assertEmpty();
      let removed = 0;
      await withChannel(this.#session, async (channel) => {
        const remove = ({ message }: Found): void => {
          channel.ack(message);
          removed++;
        };
        try {
          for await (const taken of pages(channel, store, atStart)) {
            const page = taken
              .map((message) => ({ message, entry: read(message) }))
              .filter(({ entry, message }) => matches(filter, entry, message.content) && wanted(entry))
              .slice(0, limit - matched);
            await handle(page, remove);
            if ((matched += page.length) === limit) break;
          }
        } finally {
          if (removed > 0) await flushAcks(channel, store);
        }
      }).finally(() => this.#untilBack(atStart - removed));
    });
    return matched;
  }

  /** Returns the function that reads a parked message. Throws if going through the queue could drop messages. */
  async #reader(): Promise<(message: Message) => Entry> {
    const { management, vhost } = this.#session;
    const broker = await liveSettings(management, vhost);
    const [store, work] = await Promise.all(
      [this.#store, this.queue].map((name) => findQueue(management, vhost, name)),
    );
    if (store && broker.limitsDeliveries(store)) {
      const isOwn = broker.setting(store, "delivery-limit") === store.arguments["x-delivery-limit"];
      const harm = `delivery-limit on "${store.name}", so reading it could drop its messages.`;
      throw new Error(
        isOwn
          ? `This broker applies a ${harm} Run "oncemq migrate" on that queue, and try again.`
          : `A policy sets ${harm} Keep that policy off the queue, and try again.`,
      );
    }
    if (this.queue === UNROUTABLE) return unroutableEntry;
    // A dedup queue dead-letters its duplicates with the reason "maxlen", and so does a queue that overflows.
    const overflows = work && broker.lengthLimit(work) && broker.setting(work, "overflow") !== "reject-publish";
    const maxlenIsDuplicate = work?.arguments[DEDUPLICATION] === true && !overflows;
    return (message) => parkedEntry(message, maxlenIsDuplicate);
  }

  /** A quorum queue that is slow to answer is reported as empty. */
  async #assertEmpty(): Promise<void> {
    if (!(await withChannel(this.#session, (channel) => channel.get(this.#store)))) return;
    throw new Error(`"${this.#store}" was counted as empty, but has messages now. Try again.`);
  }

  /** The queue takes them back a moment after the channel has closed, and the next command must find them all. */
  async #untilBack(count: number): Promise<void> {
    const deadline = performance.now() + RETURN_TIMEOUT_MS;
    while ((await readyIn(this.#session, this.#store)) < count && performance.now() < deadline) await sleep(20);
  }
}

function explain(answer: Answer): string {
  if (answer.kind === "nacked") return "the queue is full or down";
  if (answer.kind === "returned") return "no queue is bound to take them";
  return ("error" in answer && answer.error?.message) || "the connection was lost";
}
