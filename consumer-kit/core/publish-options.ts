export interface PublishOptions {
  /** What consumers deduplicate by, unless they have a `key`. Default: a new UUIDv7. At most 255 bytes. */
  messageId?: string;
  /** What the broker deduplicates by, within this exchange and routing key. Default: the message id. */
  key?: string | number | bigint;
  /**
   * Say so when an earlier publish of this message failed or its outcome is unknown, as after a crash. It then goes
   * without the broker key, because a dedup exchange remembers the key of a message that no queue stored.
   * Where only quorum queues with `dedupe` deduplicate on the route, it keeps the key.
   */
  resend?: boolean;
  /** When a duplicate cannot be told from a refusal: fail (the default), or send it again without the broker key. */
  ifUnproven?: "fail" | "resend";
  /** Default: the publisher's `timeoutMs`. */
  timeoutMs?: number;
  headers?: Record<string, unknown>;
  /** Default: `application/json`, or `application/octet-stream` for bytes. */
  contentType?: string;
  contentEncoding?: string;
  correlationId?: string;
  replyTo?: string;
  type?: string;
  appId?: string;
  priority?: number;
  /** Seconds since 1970. */
  timestamp?: number;
  /** The broker discards the message if it is still queued after this long. */
  expirationMs?: number;
}

export interface OutboxOptions extends PublishOptions {
  /**
   * Messages with one key are stored in the order of their transactions. A second transaction that adds one waits
   * until the first has ended. At most 255 bytes.
   */
  orderKey?: string | number | bigint;
  /** The message is published this long after it was added, by the database's clock. Default: 0. */
  delayMs?: number;
}

/** Adds a message to the outbox. It is published if the transaction commits, and never otherwise. */
export type OutboxPublish = (
  exchange: string,
  routingKey: string,
  body: unknown,
  options?: OutboxOptions,
) => Promise<{ messageId: string }>;

/** Throws at once, so that a handler fails even if it does not await its `publish`. */
export function noOutbox(): never {
  throw new Error(
    "This service has no outbox, so nothing would publish the message. " +
      "Set `outbox: true` for its app in the topology, or pass `relay: true` to connect() or testKit()",
  );
}

export type OutboxAdd<Tx> = (tx: Tx, ...message: Parameters<OutboxPublish>) => ReturnType<OutboxPublish>;

/** By the `tx` of each running handler, what makes its transaction wait for an add. Empty without an outbox. */
export const addTrackers = new WeakMap<object, { track<Value>(add: Promise<Value>): Promise<Value> }>();
