import type { Message } from "amqplib";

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
  /** The key that the consumer's `key` function gave, or `sha256:` and its hash when it is over 255 bytes. */
  key: "x-oncemq-key",
  /** True on a copy that replaced a delivery which was close to its queue's delivery limit. */
  redelivered: "x-oncemq-redelivered",
} as const;

/** These would make the broker drop a copy as a duplicate, or route it to further queues. */
export const STEERING = /^(x-deduplication-header|x-cache-ttl|CC|BCC)$/;
/** The broker's account of earlier trips. Older brokers drop a message whose `x-death` looks like a cycle. */
export const BROKER_HISTORY = /^x-(death|(first|last)-death-.*|delivery-count|acquired-count)$/;

export type Headers = Record<string, unknown>;

export interface Origin {
  exchange: string;
  routingKey: string;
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
