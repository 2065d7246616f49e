import type { Channel, ConsumeMessage, Message } from "amqplib";
import { type Channels, closeChannel, foundClosed } from "./connection.ts";
import { endsWithin } from "../core/timing.ts";
import { watchForLostAcks } from "./lost-acks.ts";

const CANCELLED = "the broker cancelled it, as when the queue is deleted or its node is down";
const CLOSED = "its channel closed";
const NOT_FOUND = 404;

/** The broker did not answer a subscribe in time. The kit has closed that channel. */
export class SubscribeTimeoutError extends Error {}

/** Whether a subscribe failed through an outage of the queue or of the connection. Any other failure is a mistake. */
export function isOutage(error: Error & { code?: unknown }): boolean {
  // The broker also answers 404 for a queue that is down. Its texts hold the user's names, so only their start counts.
  if (error.code === NOT_FOUND) return !/^[^"]*"NOT_FOUND - no /.test(error.message);
  const lostChannel = ["Channel ended", CLOSED, CANCELLED].some((start) => error.message.startsWith(start));
  return lostChannel || foundClosed(error) || error instanceof SubscribeTimeoutError;
}

export interface SubscriptionEvents {
  delivery(delivery: ConsumeMessage, from: Subscription): void;
  /**
   * The channel closed, or the broker cancelled or no longer serves the consumer. Without a cause, the kit has closed
   * an idle subscription as a precaution. Called once, and not after `close()`.
   */
  ended(cause?: Error): void;
}

export interface SubscribeOptions {
  prefetch: number;
  /** The queue's type, if the manifest has it. */
  type: string | undefined;
  /** Waits for the broker without a limit, and is not renewed as a precaution. */
  keepsChannel: boolean;
  /** How long the broker has to answer, from when there is a channel. */
  timeoutMs: number;
}

/** One consumer on the broker. Delivery tags mean nothing on another channel, so it settles its own deliveries or none. */
export interface Subscription {
  /** False once the broker has taken back whatever was not acknowledged. */
  readonly live: boolean;
  ack(delivery: Message): void;
  /** Stops deliveries. Those already made can still be acknowledged. */
  cancel(): void;
  close(timeoutMs: number): Promise<void>;
}

export class AmqpSubscription implements Subscription {
  readonly #channel: Channel;
  readonly #queue: string;
  /** In the order of delivery, which is that of the tags. */
  readonly #unfinished = new Set<Message>();
  #finished: Message[] = [];
  #tag: string | undefined;
  #stopWatching: (() => void) | undefined;
  live = true;

  private constructor(channel: Channel, queue: string) {
    this.#queue = queue;
    this.#channel = channel;
  }

  static async open(
    channels: Channels,
    queue: string,
    { prefetch, type, keepsChannel, timeoutMs }: SubscribeOptions,
    events: SubscriptionEvents,
  ): Promise<Subscription> {
    const channel = await channels.createChannel();
    const subscription = new AmqpSubscription(channel, queue);
    let cause = new Error(CLOSED);
    const end = (): void => {
      if (!subscription.live) return;
      subscription.#stop();
      if (subscription.#tag !== undefined) events.ended(cause);
    };
    const abandon = (why: Error): void => {
      cause = why;
      end();
      void closeChannel(channel);
    };
    channel.on("error", (error) => (cause = error)).on("close", end);

    let [delivered, isStream] = [0, false];
    const receive = (delivery: ConsumeMessage | null): void => {
      if (!delivery) return abandon(new Error(CANCELLED));
      if (delivered++ === 0) isStream = delivery.properties.headers?.["x-stream-offset"] !== undefined;
      subscription.#unfinished.add(delivery);
      events.delivery(delivery, subscription);
    };
    const consuming = channel.prefetch(prefetch).then(() => channel.consume(queue, receive));
    if (!keepsChannel && !(await endsWithin(timeoutMs, consuming))) {
      abandon(new SubscribeTimeoutError(`the broker did not answer in ${timeoutMs} ms`));
      throw cause;
    }
    const { consumerTag } = await consuming;
    if (!subscription.live) throw cause;
    subscription.#tag = consumerTag;

    // A stream counts its messages as ready after their delivery too.
    const idleAfter = (): number => (subscription.#unfinished.size === 0 && !isStream ? delivered : 0);
    // A queue of unknown type may be a classic one that is deleted with its last consumer.
    const renews = type !== undefined && !keepsChannel;
    subscription.#stopWatching = watchForLostAcks({ channel, queue, type, prefetch, renews, idleAfter }, (why) => {
      if (!subscription.live) return;
      subscription.#stop();
      void closeChannel(channel).then(() => events.ended(why));
    });
    return subscription;
  }

  /** Acknowledges a delivery, together with the others that finish before the event loop turns. */
  ack(delivery: Message): void {
    if (this.#unfinished.delete(delivery) && this.#finished.push(delivery) === 1) process.nextTick(this.#flush);
  }

  cancel(): void {
    if (this.live && this.#tag !== undefined) this.#channel.cancel(this.#tag).catch(() => undefined);
  }

  async close(timeoutMs: number): Promise<void> {
    if (!this.live) return;
    this.#flush();
    this.#stop();
    // Acks travel to a classic queue on another node through a relay process, and the channel's end can overtake them.
    // A passive declare takes the same way, so its answer shows that they have arrived.
    const deadline = performance.now() + timeoutMs;
    await endsWithin(Math.min(timeoutMs / 2, 1000), (async () => this.#channel.checkQueue(this.#queue))());
    await closeChannel(this.#channel, Math.max(0, deadline - performance.now()));
  }

  #stop(): void {
    this.live = false;
    this.#stopWatching?.();
  }

  /** One `multiple` ack covers all that finished ahead of the oldest running delivery. The rest do not wait for it. */
  readonly #flush = (): void => {
    const finished = this.#finished;
    this.#finished = [];
    if (!this.live) return;
    const oldest = this.#unfinished.values().next().value?.fields.deliveryTag ?? Infinity;
    let lastOfRun: Message | undefined;
    try {
      for (const delivery of finished) {
        const tag = delivery.fields.deliveryTag;
        if (tag > oldest) this.#channel.ack(delivery);
        else if (!lastOfRun || tag > lastOfRun.fields.deliveryTag) lastOfRun = delivery;
      }
      if (lastOfRun) this.#channel.ack(lastOfRun, true);
    } catch {
      // The channel is closing, so the broker delivers these again.
    }
  };
}
