import { hash } from "node:crypto";

// Where a key's record lives in Redis and in the inbox. These are stored formats: a change would forget every key.

/** A consumer's default name. It has the vhost because several vhosts may share one Redis. */
export const consumerName = (vhost: string, queue: string): string => `${vhost}/${queue}`;

/** The length keeps ("a:b", "c") apart from ("a", "b:c"). */
const scoped = (scope: string, key: string): string => `${Buffer.byteLength(scope)}:${scope}:${key}`;

/** The inbox row's `id`, in hex. */
export const inboxId = (consumer: string, key: string): string => hash("sha256", scoped(consumer, key));

/** Holds `p:OWNER` while a handler runs, then `c:`, followed by the payload's hash if conflicts are detected. */
export const redisKey = (consumer: string, key: string): string =>
  `oncemq:${consumer}:${hash("sha256", key, "base64url")}`;

export const lockKey = (name: string, entity: string): string =>
  `oncemq-lock:${name}:${hash("sha256", entity, "base64url")}`;

export const FENCE_KEY = "oncemq-fence";

/** Takes the place of `FENCE_KEY` for an app with a Redis user of its own, so that other apps cannot spoil it. */
export const fenceKey = (lockName: string): string => `oncemq-lock:${lockName}:fence`;

export type RedisRecord = { state: "processing"; owner: string } | { state: "completed"; payloadHash?: string };

export function parseRedisRecord(value: string): RedisRecord {
  const rest = value.slice(2);
  return value.startsWith("c:")
    ? { state: "completed", payloadHash: rest || undefined }
    : { state: "processing", owner: rest };
}

export const payloadHash = (content: Buffer): string => hash("sha256", content);

/** The value of the header that both broker plugins read. A long one is hashed, as the broker keeps it in memory. */
export function brokerKey(exchange: string, routingKey: string, key: string): string {
  return shortKey(scoped(exchange, scoped(routingKey, key)));
}

/** A key as a header holds it: itself, or its hash when it is over 255 bytes. */
export const shortKey = (key: string): string => (Buffer.byteLength(key) > 255 ? `sha256:${hash("sha256", key)}` : key);
