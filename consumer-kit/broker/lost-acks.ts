/**
 * After a network partition, RabbitMQ before 4.3 does not tell a consumer's channel that its quorum queue has a new
 * leader. The channel never resends the acks that went to the old one, and may hold back all later ones. Their
 * messages stay unacknowledged and fill the prefetch, until the channel closes.
 */
import type { Channel } from "amqplib";

interface Watched {
  channel: Channel;
  queue: string;
  /** Undefined for a queue that the manifest does not describe. */
  type: string | undefined;
  prefetch: number;
  /** Whether the subscription may be replaced with no sign of trouble. */
  renews: boolean;
  /** How many deliveries the subscription has had, if it has acknowledged them all. Otherwise 0. */
  idleAfter: () => number;
}

const CHECK_INTERVAL_MS = 10_000;
const IDLE_CHECKS_TO_RENEW = 4;
const AFFECTED_VERSIONS = /^(3|4\.[0-2])\./;

/**
 * Calls `replace` with a cause when an idle consumer's queue has ready messages. Nothing shows a client the acks that
 * are lost short of that, so it also calls it without a cause after a longer pause. Returns a function that ends this.
 */
export function watchForLostAcks(watched: Watched, replace: (cause?: Error) => void): () => void {
  const { channel, queue, type, prefetch, renews, idleAfter } = watched;
  const affected =
    (type ?? "quorum") === "quorum" && AFFECTED_VERSIONS.test(channel.connection.serverProperties.version);
  if (!affected) return () => undefined;

  let [last, idleChecks] = [0, 0];
  async function check(): Promise<void> {
    const delivered = idleAfter();
    // This leaves out a standby for a single active consumer, which has had no delivery.
    idleChecks = delivered > 0 && delivered === last ? idleChecks + 1 : 0;
    last = delivered;
    if (renews && idleChecks === IDLE_CHECKS_TO_RENEW) return replace();
    if (idleChecks === 0 || delivered < prefetch) return;
    const { messageCount } = await channel.checkQueue(queue);
    if (messageCount > 0 && idleAfter() === delivered) replace(new Error("the queue has messages, but delivers none"));
  }
  // A check fails only as the channel closes, which ends the subscription too.
  const timer = setInterval(() => void check().catch(() => undefined), CHECK_INTERVAL_MS).unref();
  return () => clearInterval(timer);
}
