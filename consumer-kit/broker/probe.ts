import type { Channel } from "amqplib";
import { type Channels, closeChannel, foundClosed } from "./connection.ts";
import { toError } from "../core/errors.ts";
import { endsWithin } from "../core/timing.ts";

export type QueueState =
  /** `empty`: it has no ready message, and no consumer that could hold one. */
  | { state: "up"; empty: boolean }
  | { state: "down"; error: Error }
  /** RabbitMQ 4.2.6 wants `configure` on the queue for a passive declare, and later releases any permission on it. */
  | { state: "forbidden"; error: Error };

const ACCESS_REFUSED = 403;
/** Each refusal closes a channel and fills the broker's log, so it is cached for this long. */
const FORBIDDEN_FOR_MS = 60_000;
/** While a queue's node is down, the broker delays its reply to a passive declare. This long counts as down. */
const SILENCE_MS = 5000;

/** Checks by passive declare whether one queue is running. Concurrent callers share one declare. */
export class Probe {
  readonly #channels: Channels;
  readonly #queue: string;
  #channel: Channel | undefined;
  #closed = false;
  #last: Promise<unknown> = Promise.resolve();
  #next: Promise<QueueState> | undefined;
  #forbidden: { answer: QueueState; until: number } | undefined;

  constructor(channels: Channels, queue: string) {
    this.#channels = channels;
    this.#queue = queue;
  }

  /** Resolves with the reply to a declare that is sent after this call, since an earlier one may be out of date. */
  ask(): Promise<QueueState> {
    this.#next ??= this.#last.then(() => {
      this.#next = undefined;
      return (this.#last = this.#declare());
    });
    return this.#next;
  }

  async close(timeoutMs?: number): Promise<void> {
    this.#closed = true;
    if (this.#channel) await closeChannel(this.#channel, timeoutMs);
  }

  async #open(): Promise<Channel> {
    const channel = await this.#channels.createChannel();
    channel.on("error", () => undefined);
    if (this.#closed) {
      void closeChannel(channel);
      throw new Error("the kit is closed");
    }
    channel.on("close", () => {
      if (this.#channel === channel) this.#channel = undefined;
    });
    return channel;
  }

  async #declare(): Promise<QueueState> {
    if (this.#forbidden && performance.now() < this.#forbidden.until) return this.#forbidden.answer;
    try {
      const channel = (this.#channel ??= await this.#open());
      const answer = channel.checkQueue(this.#queue);
      if (!(await endsWithin(SILENCE_MS, answer))) {
        this.#channel = undefined;
        void closeChannel(channel);
        throw new Error(`queue "${this.#queue}" did not answer in ${SILENCE_MS} ms`);
      }
      const { messageCount, consumerCount } = await answer;
      return { state: "up", empty: messageCount + consumerCount === 0 };
    } catch (thrown) {
      const error = toError(thrown);
      if (foundClosed(error)) this.#channel = undefined;
      if ((error as { code?: unknown }).code !== ACCESS_REFUSED) return { state: "down", error };
      this.#forbidden = { answer: { state: "forbidden", error }, until: performance.now() + FORBIDDEN_FOR_MS };
      return this.#forbidden.answer;
    }
  }
}
