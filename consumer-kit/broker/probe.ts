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
/** Each refusal closes a channel and fills the broker's log, so it is believed for a while. */
const FORBIDDEN_FOR_MS = 60_000;
/** The broker does not say at once that a queue's node is down: it keeps the question waiting. */
const SILENCE_MS = 5000;

/** Asks one queue whether it is running, by passive declare. Callers that ask together share one question. */
export class Probe {
  readonly #channels: Channels;
  readonly #queue: string;
  #channel: Channel | undefined;
  #last: Promise<unknown> = Promise.resolve();
  #next: Promise<QueueState> | undefined;
  #forbidden: { answer: QueueState; until: number } | undefined;

  constructor(channels: Channels, queue: string) {
    this.#channels = channels;
    this.#queue = queue;
  }

  /** The answer is to a question sent after this call: one that is already on its way proves nothing about now. */
  ask(): Promise<QueueState> {
    this.#next ??= this.#last.then(() => {
      this.#next = undefined;
      return (this.#last = this.#declare());
    });
    return this.#next;
  }

  async close(): Promise<void> {
    if (this.#channel) await closeChannel(this.#channel);
  }

  async #open(): Promise<Channel> {
    const channel = await this.#channels.createChannel();
    channel.on("error", () => undefined);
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
