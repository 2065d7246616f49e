import type { Channel } from "amqplib";

interface Watched {
  channel: Channel;
  queue: string;
  prefetch: number;
  /** How many deliveries the subscription has had, if it has acknowledged them all. Otherwise 0. */
  idleAfter: () => number;
}

const CHECK_INTERVAL_MS = 10_000;

/**
 * Calls `lost` when a consumer holds nothing and gets nothing, although its queue has ready messages. Returns a
 * function that ends the checks.
 *
 * After a network partition, RabbitMQ 4.2 does not tell a consumer's channel that its quorum queue has a new leader.
 * The channel never resends the acks that went to the old one, so the prefetch stays full until the channel closes.
 */
export function watchForLostAcks(
  { channel, queue, prefetch, idleAfter }: Watched,
  lost: (cause: Error) => void,
): () => void {
  let last = 0;
  let asking = false;
  async function check(): Promise<void> {
    const before = last;
    last = idleAfter();
    // Fewer deliveries cannot fill the prefetch. This also leaves out a standby for a single active consumer.
    if (before !== last || last < prefetch || asking) return;
    asking = true;
    const { messageCount } = await channel.checkQueue(queue);
    asking = false;
    if (messageCount > 0 && idleAfter() === before) lost(new Error("the queue has messages, but delivers none"));
  }
  // A check fails only as the channel closes, which ends the subscription too.
  const timer = setInterval(() => void check().catch(() => undefined), CHECK_INTERVAL_MS).unref();
  return () => clearInterval(timer);
}
