import { BROKER_KEY_HEADER } from "../core/headers.ts";
import { MAX_RETENTION_MS, requireInteger } from "../core/limits.ts";
import type { Manifest } from "../core/manifest.ts";
import type { OutboxOptions, PublishOptions } from "../core/publish-options.ts";
import { outgoing, publishError, usable } from "../publisher/outgoing.ts";
import type { OutboxMessage } from "../stores/outbox-table.ts";

/** Checks all that can be checked without the broker, and returns what the row stores. */
export function toRow(
  exchange: string,
  routingKey: string,
  body: unknown,
  given: OutboxOptions,
  { manifest, maxMessageBytes }: { manifest: Manifest; maxMessageBytes: number },
): OutboxMessage & { orderKey: string | undefined; delayMs: number } {
  const message = outgoing(exchange, routingKey, body, given, maxMessageBytes);
  const { messageId } = message;
  if (manifest.publishes && !manifest.publishes.includes(exchange)) {
    throw publishError(message, "refused", "cannot be sent: the exchange is not in this app's `publishes`");
  }
  if (`${exchange}${routingKey}${messageId}`.includes("\0")) {
    throw new TypeError("The outbox cannot store a NUL character in an exchange, a routing key or a message id");
  }
  // `timeoutMs` is not stored: one that is too short for the broker would keep the row in the table for ever.
  const { contentEncoding, correlationId, replyTo, type, appId, priority, timestamp, expirationMs } = given;
  const options: PublishOptions = {
    contentType: message.options.contentType,
    ...{ contentEncoding, correlationId, replyTo, type, appId, priority, timestamp, expirationMs },
    key: given.key === undefined ? undefined : String(given.key),
    resend: given.resend || undefined,
    headers: given.headers && { ...message.options.headers, [BROKER_KEY_HEADER]: undefined },
  };
  return {
    messageId,
    exchange,
    routingKey,
    options: JSON.stringify(options, tagValues),
    body: message.content,
    orderKey: given.orderKey === undefined ? undefined : checkOrderKey(given.orderKey),
    delayMs: requireInteger("delayMs", given.delayMs ?? 0, 0, MAX_RETENTION_MS),
  };
}

export function parseOptions(json: string): PublishOptions {
  return JSON.parse(json, json.includes('"oncemq.') ? untagValues : undefined) as PublishOptions;
}

function checkOrderKey(value: unknown): string {
  const key = usable("orderKey", value);
  if (Buffer.byteLength(key) <= 255) return key;
  throw new RangeError("The orderKey must have at most 255 bytes");
}

/** Headers may hold two types that JSON lacks. amqplib reserves the name "!" for types, so no header looks like these. */
function tagValues(this: Record<string, unknown>, name: string, value: unknown): unknown {
  const original = this[name];
  if (Buffer.isBuffer(original)) return { "!": "oncemq.bytes", value: original.toString("base64") };
  return typeof value === "bigint" ? { "!": "oncemq.bigint", value: String(value) } : value;
}

function untagValues(_name: string, value: unknown): unknown {
  const tagged = value as { "!"?: string; value: string } | null;
  if (tagged?.["!"] === "oncemq.bytes") return Buffer.from(tagged.value, "base64");
  return tagged?.["!"] === "oncemq.bigint" ? BigInt(tagged.value) : value;
}
