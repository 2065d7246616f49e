import { createHash } from "node:crypto";
import type { Message, XDeath } from "amqplib";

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
  /** The `messageDigest` of the message that these headers were written for. */
  copyOf: "x-oncemq-copy-of",
  /** The names of the headers that were cut or removed so that the copy fits a frame. */
  shortened: "x-oncemq-shortened",
  /** The fingerprints that the message had before it was shortened. */
  fingerprints: "x-oncemq-fingerprints",
} as const;

/** These would make the broker drop a copy as a duplicate, or route it to further queues. */
export const STEERING = /^(x-deduplication-header|x-cache-ttl|CC|BCC)$/;
/** The broker's record of earlier deliveries. Older brokers drop a message whose `x-death` looks like a cycle. */
export const BROKER_HISTORY = /^x-(death|(first|last)-death-.*|delivery-count|acquired-count)$/;

export type Headers = Record<string, unknown>;

export interface Origin {
  exchange: string;
  routingKey: string;
}

/** Whether a header describes one publish or delivery, and not the message itself. */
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

/** The entries of `x-death`, newest first. Any publisher can set that header, so malformed entries are skipped. */
export function deathsOf({ properties }: Message): XDeath[] {
  const deaths: unknown = properties.headers?.["x-death"];
  if (!Array.isArray(deaths)) return [];
  return (deaths as (Partial<XDeath> | null)[]).filter(
    (death): death is XDeath =>
      typeof death?.exchange === "string" &&
      typeof death.reason === "string" &&
      typeof death["routing-keys"]?.[0] === "string",
  );
}

/** Tells a message from another that has the same headers. A stored format. */
export function messageDigest({ properties, content }: Message): string {
  const id = (properties.messageId as string | undefined) ?? "";
  return createHash("sha256").update(`${id}\0`).update(content).digest("hex").slice(0, 16);
}

/** Where a queue's retries are published. Only routes from the manifest have `parkedQueue`. */
interface RetryExchange {
  exchange: string;
  parkedQueue?: string;
}

/**
 * Removes the `x-oncemq-*` headers from a new message whose publisher passed on those of an older one. Call it once,
 * before anything reads them. `via` is the exchange through which the message reached its queue.
 */
export function dropStaleRetryHeaders(message: Message, retry?: RetryExchange, via = message.fields.exchange): void {
  const { headers } = message.properties;
  for (const name in headers) {
    if (!name.startsWith("x-oncemq-")) continue;
    if (isCopy(message, retry, via)) return;
    message.properties.headers = withoutHeaders(headers, (each) => each.startsWith("x-oncemq-"));
    return;
  }
}

/** A copy that is taken for new gets its attempts back and may be retried for ever, so doubt means a copy. */
function isCopy(message: Message, retry: RetryExchange | undefined, via: string): boolean {
  // Only copies pass through a queue's own retry exchange, or the exchanges of `oncemq migrate`.
  if (/^oncemq\.(holding|backlog)\./.test(via) || (via.endsWith(".retry") && via === (retry?.exchange ?? via)))
    return true;

  const delayedBy = deathsOf(message).map(({ exchange }) => exchange);
  const onRetryRoute = retry !== undefined && (via === retry.exchange || delayedBy.includes(retry.exchange));
  const fromManifest = retry?.parkedQueue !== undefined;
  // An operator's shovel moves parked messages back through the default exchange.
  const digest: unknown = message.properties.headers?.[HEADERS.copyOf];
  if (digest !== undefined) return (!fromManifest || onRetryRoute || via === "") && digest === messageDigest(message);

  // Older kits and other languages write no digest, so only the route can tell.
  if (retry && !fromManifest) return onRetryRoute || (via === "" && delayedBy.length === 0);
  if (delayedBy.length === 0) return via === "";
  return !retry && !delayedBy.some((exchange) => exchange.endsWith(".retry"));
}
