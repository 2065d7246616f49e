import type { ConfirmChannel, Message, Options } from "amqplib";
import { toError } from "../core/errors.ts";
import { BROKER_KEY_HEADER } from "../core/headers.ts";
import type { Interceptor } from "../core/interceptor.ts";
import { type Channels, closeChannel, foundClosed } from "./connection.ts";
import { encodeCopy } from "./copies.ts";
import { maxPropertyBytes, publishEncoded } from "./frames.ts";

/** What the broker said to one send. */
export type Answer =
  | { kind: "acked" | "returned" | "nacked" }
  /** The channel closed before the confirm, so the message may or may not be stored. */
  | { kind: "lost"; error?: Error }
  /** The broker closed the channel over this send or another, or the message cannot be encoded. Repeating will not help. */
  | { kind: "failed"; error: Error };

export interface Outgoing {
  exchange: string;
  routingKey: string;
  content: Buffer;
  options: Omit<Options.Publish, "headers"> & { headers?: Record<string, unknown> };
  /** For a copy: the delivery whose property bytes it reuses. */
  original?: Message;
  /** The encoded size of `options`, where they may be too large for a frame. */
  propertyBytes?: number;
}

interface Send {
  message: Outgoing;
  answer: (answer: Answer) => void;
  returned: boolean;
}

interface Open {
  channel: ConfirmChannel;
  unconfirmed: Set<Send>;
  unconfirmedBytes: number;
  /** Set once the channel has closed. */
  ended?: Answer;
}

const ACKED: Answer = { kind: "acked" };
const RETURNED: Answer = { kind: "returned" };
const NACKED: Answer = { kind: "nacked" };

/** amqplib buffers a copy of all that is written, without limit, while the broker does not read. */
const MAX_UNCONFIRMED_BYTES = 16 * 2 ** 20;

/** A confirm channel that reopens on demand, keeps a window of unconfirmed sends, and gives each send one answer. */
export class ConfirmSender {
  readonly #channels: Channels;
  readonly #window: number;
  readonly #publish: typeof publish;
  readonly #waiting = new Map<Outgoing, Send>();
  #open: Open | undefined;
  #opening = false;
  #closed = false;

  constructor(channels: Channels, window: number, aroundWrite?: Interceptor["write"]) {
    this.#publish = aroundWrite ? (...args) => aroundWrite(() => publish(...args)) : publish;
    this.#channels = channels;
    this.#window = window;
  }

  send(message: Outgoing): Promise<Answer> {
    return new Promise((answer) => {
      const send = { message, answer, returned: false };
      if (this.#closed) return answer({ kind: "lost" });
      if (this.#open && this.#waiting.size === 0 && this.#hasRoom(this.#open)) {
        return this.#write(this.#open, send);
      }
      this.#waiting.set(message, send);
      if (!this.#open && !this.#opening) void this.#reopen();
    });
  }

  /** Forgets a send that has not been written yet. */
  withdraw(message: Outgoing): void {
    this.#waiting.get(message)?.answer({ kind: "lost" });
    this.#waiting.delete(message);
  }

  async close(timeoutMs?: number): Promise<void> {
    this.#closed = true;
    this.#dropWaiting();
    const open = this.#open;
    if (!open) return;
    for (const send of open.unconfirmed) send.answer({ kind: "lost" });
    await closeChannel(open.channel, timeoutMs);
  }

  #hasRoom({ unconfirmed, unconfirmedBytes }: Open): boolean {
    return unconfirmed.size < this.#window && unconfirmedBytes < MAX_UNCONFIRMED_BYTES;
  }

  async #reopen(): Promise<void> {
    this.#opening = true;
    try {
      const channel = await this.#channels.createConfirmChannel();
      if (this.#closed) return await closeChannel(channel);
      this.#open = this.#watch(channel);
      this.#writeWaiting();
    } catch (error) {
      this.#dropWaiting(toError(error));
    } finally {
      this.#opening = false;
    }
  }

  #watch(channel: ConfirmChannel): Open {
    const open: Open = { channel, unconfirmed: new Set(), unconfirmedBytes: 0 };
    channel.on("return", (returned) => {
      // Returned messages carry no sequence number, so every send that looks the same is marked. The publisher sends
      // one broker key concurrently only once a copy is stored, so a wrong mark can cost a duplicate but never a loss.
      for (const send of open.unconfirmed) send.returned ||= looksLike(send.message, returned);
    });
    channel.on("error", (error) => (open.ended = { kind: "failed", error }));
    // Ahead of amqplib's own listener, which reports a closed channel to each callback just as it reports a nack.
    channel.prependListener("close", () => {
      open.ended ??= { kind: "lost" };
      this.#forget(open);
    });
    return open;
  }

  #forget(open: Open): void {
    if (this.#open !== open) return;
    this.#open = undefined;
    if (this.#waiting.size > 0) setImmediate(() => !this.#open && !this.#opening && void this.#reopen());
  }

  #write(open: Open, send: Send): void {
    const { length } = send.message.content;
    try {
      this.#publish(open.channel, send.message, (error) => {
        open.unconfirmed.delete(send);
        open.unconfirmedBytes -= length;
        send.answer(error ? (open.ended ?? NACKED) : send.returned ? RETURNED : ACKED);
        if (this.#waiting.size > 0) this.#writeWaiting();
      });
      open.unconfirmed.add(send);
      open.unconfirmedBytes += length;
    } catch (thrown) {
      const error = toError(thrown);
      if (foundClosed(error)) this.#forget(open);
      send.answer({ kind: foundClosed(error) ? "lost" : "failed", error });
    }
  }

  #writeWaiting(): void {
    for (const send of this.#waiting.values()) {
      if (!this.#open || !this.#hasRoom(this.#open)) return;
      this.#waiting.delete(send.message);
      this.#write(this.#open, send);
    }
  }

  #dropWaiting(error?: Error): void {
    for (const send of this.#waiting.values()) send.answer({ kind: "lost", error });
    this.#waiting.clear();
  }
}

function publish(channel: ConfirmChannel, message: Outgoing, confirmed: (error: unknown) => void): void {
  const { exchange, routingKey, content, options, original } = message;
  const maxBytes = maxPropertyBytes(channel);
  const encoded = original && encodeCopy(original, options.headers ?? {}, maxBytes);
  const bytes = encoded?.length ?? message.propertyBytes ?? 0;
  if (bytes > maxBytes) {
    throw new RangeError(
      `its headers and properties take ${bytes} bytes, and the connection's frame size allows ${maxBytes}`,
    );
  }
  if (encoded) publishEncoded(channel, message, encoded, confirmed);
  else channel.publish(exchange, routingKey, content, withReusedHeaders(options), confirmed);
}

const keyAlone: Record<string, unknown> = {};

/** amqplib makes the headers a prototype, which is slow for an object that is new to V8. It encodes them at once. */
function withReusedHeaders(options: Outgoing["options"]): Outgoing["options"] {
  const key = options.headers?.[BROKER_KEY_HEADER];
  if (key === undefined || Object.keys(options.headers ?? {}).length > 1) return options;
  keyAlone[BROKER_KEY_HEADER] = key;
  return { ...options, headers: keyAlone };
}

function looksLike({ exchange, routingKey, content, options }: Outgoing, returned: Message): boolean {
  return (
    options.messageId === returned.properties.messageId &&
    options.headers?.[BROKER_KEY_HEADER] === returned.properties.headers?.[BROKER_KEY_HEADER] &&
    exchange === returned.fields.exchange &&
    routingKey === returned.fields.routingKey &&
    content.equals(returned.content)
  );
}
