import type { Message, Options, XDeath } from "amqplib";
import { describe, type FailureReason } from "../core/errors.ts";

/** The header that both broker plugins deduplicate by. */
export const BROKER_KEY_HEADER = "x-deduplication-header";

/** What a retried or parked copy carries. These are stored formats, which other languages read too. */
export const HEADERS = {
  /** How many attempts have failed. */
  attempts: "x-oncemq-attempts",
  reason: "x-oncemq-reason",
  error: "x-oncemq-error",
  /** ISO 8601. */
  failedAt: "x-oncemq-failed-at",
  /** Where the message was first published. */
  exchange: "x-oncemq-exchange",
  routingKey: "x-oncemq-routing-key",
} as const;

/** Headers must fit one frame, with the publisher's own. */
const MAX_ERROR_CHARACTERS = 1000;

/** These would make the broker drop a copy as a duplicate, or route it to further queues. */
const STEERING = /^(x-deduplication-header|x-cache-ttl|CC|BCC)$/;
/** The broker's account of earlier trips. Older brokers drop a message whose `x-death` looks like a cycle. */
const BROKER_HISTORY = /^x-(death|(first|last)-death-.*|delivery-count|acquired-count)$/;

type Headers = Record<string, unknown>;

export interface Origin {
  exchange: string;
  routingKey: string;
}

export interface Copy {
  content: Buffer;
  options: Omit<Options.Publish, "headers"> & { headers: Headers };
}

/** Whether a header belongs to one trip through the broker, and not to the message. */
export function isTransportHeader(name: string): boolean {
  return name.startsWith("x-oncemq-") || STEERING.test(name) || BROKER_HISTORY.test(name);
}

export function withoutHeaders(headers: Headers | undefined, drop: (name: string) => boolean): Headers {
  return Object.fromEntries(Object.entries(headers ?? {}).filter(([name]) => !drop(name)));
}

/** Where a message was first published, however often it has been copied since. */
export function originOf({ fields, properties }: Message): Origin {
  const exchange: unknown = properties.headers?.[HEADERS.exchange];
  const routingKey: unknown = properties.headers?.[HEADERS.routingKey];
  return typeof exchange === "string" && typeof routingKey === "string" ? { exchange, routingKey } : fields;
}

export function failedAttempts({ properties }: Message): number {
  const attempts: unknown = properties.headers?.[HEADERS.attempts];
  return typeof attempts === "number" && Number.isSafeInteger(attempts) && attempts > 0 ? attempts : 0;
}

/**
 * A message as it must be republished to move it: persistent and mandatory, with its origin and history, and without
 * the broker key, `CC`, `user_id` (which the broker checks against the sender) or `expiration`.
 */
export function copyOf(message: Message, origin = originOf(message)): Copy {
  const { userId, expiration, clusterId, deliveryMode, headers, ...properties } =
    message.properties as unknown as Headers;
  return {
    content: message.content,
    options: {
      ...properties,
      persistent: true,
      mandatory: true,
      headers: {
        ...withoutHeaders(headers as Headers | undefined, (name) => STEERING.test(name)),
        [HEADERS.exchange]: origin.exchange,
        [HEADERS.routingKey]: origin.routingKey,
      },
    },
  };
}

/** The copy that goes to a delay queue or to the parked queue, with one more attempt counted. */
export function failedCopyOf(message: Message, reason: FailureReason, error: Error): Copy {
  const copy = copyOf(message);
  copy.options.headers = {
    ...withoutHeaders(copy.options.headers, (name) => BROKER_HISTORY.test(name)),
    [HEADERS.attempts]: failedAttempts(message) + 1,
    [HEADERS.reason]: reason,
    [HEADERS.error]: describe(error.message).slice(0, MAX_ERROR_CHARACTERS),
    [HEADERS.failedAt]: new Date().toISOString(),
  };
  return copy;
}

/** The copy that takes a parked message back to its queue, with a fresh set of attempts. */
export function replayCopyOf(message: Message): Copy {
  const { headers = {} } = message.properties;
  // A message that the broker parked has its origin only in the oldest entry of `x-death`.
  const death: XDeath | undefined = HEADERS.exchange in headers ? undefined : headers["x-death"]?.at(-1);
  const copy = copyOf(message, death && { exchange: death.exchange, routingKey: death["routing-keys"][0] ?? "" });
  copy.options.headers = withoutHeaders(
    copy.options.headers,
    (name) => isTransportHeader(name) && name !== HEADERS.exchange && name !== HEADERS.routingKey,
  );
  return copy;
}
