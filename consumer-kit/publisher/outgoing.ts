import { v7 as uuidv7 } from "uuid";
import type { Outgoing } from "../broker/confirm-sender.ts";
import { BROKER_KEY_HEADER, isTransportHeader, withoutHeaders } from "../core/headers.ts";
import { describe, PublishError, type PublishErrorCode } from "../core/errors.ts";
import { keyPart } from "../core/keys.ts";
import { MAX_RETENTION_MS, requireInteger } from "../core/limits.ts";
import type { PublishOptions } from "../core/publish-options.ts";
import { brokerKey } from "../core/records.ts";
import { checkHeaders, checkProperties } from "./encodable.ts";

export type { PublishOptions };

export interface Keyed extends Outgoing {
  messageId: string;
  key: string;
  /** The key is an id made for this publish, so no earlier message can have had it. */
  newKey: boolean;
  propertyBytes: number;
}

/**
 * Builds a publish, with its broker key. It throws for anything that could never be sent, and does no I/O, so it also
 * serves to check a message that will be published later.
 */
export function outgoing(
  exchange: string,
  routingKey: string,
  body: unknown,
  given: PublishOptions,
  maxMessageBytes = Infinity,
): Keyed {
  const messageId =
    given.messageId === undefined ? uuidv7() : shortText("messageId", usable("messageId", given.messageId));
  const key = brokerKey(
    shortText("The exchange", exchange),
    shortText("The routing key", routingKey),
    given.key === undefined ? messageId : usable("key", given.key),
  );
  const bytes = body instanceof Uint8Array;
  // A handler that passes a delivery's headers on must not pass on its broker key or its count of attempts.
  const headers = given.headers ? withoutHeaders(given.headers, isTransportHeader) : {};
  headers[BROKER_KEY_HEADER] = key;
  const options = {
    persistent: true,
    mandatory: true,
    messageId,
    headers,
    contentType: given.contentType ?? (bytes ? "application/octet-stream" : "application/json"),
    contentEncoding: given.contentEncoding,
    correlationId: given.correlationId,
    replyTo: given.replyTo,
    type: given.type,
    appId: given.appId,
    priority: given.priority,
    timestamp: given.timestamp,
    expiration:
      given.expirationMs === undefined
        ? undefined
        : requireInteger("expirationMs", given.expirationMs, 0, MAX_RETENTION_MS),
  };
  const newKey = given.messageId === undefined && given.key === undefined;
  // Bytes are copied, since a resend may come after the caller has reused its buffer.
  const content = bytes ? Buffer.from(body) : json(body);
  if (content.length > maxMessageBytes) {
    throw new RangeError(`The body has ${content.length} bytes, past maxMessageBytes (${maxMessageBytes})`);
  }
  const message: Keyed = { exchange, routingKey, content, options, messageId, key, newKey, propertyBytes: 0 };
  const { contentType, contentEncoding, correlationId, replyTo, type, appId, priority, timestamp } = given;
  const anyProperty =
    contentType ?? contentEncoding ?? correlationId ?? replyTo ?? type ?? appId ?? priority ?? timestamp;
  if (anyProperty === undefined && !given.headers) return message;
  try {
    const bytes = checkProperties(options);
    // Without headers of the caller's, the properties fit the smallest frame.
    if (given.headers) message.propertyBytes = bytes + checkHeaders(headers);
  } catch (cause) {
    throw publishError(message, "refused", "cannot be sent", cause);
  }
  return message;
}

export function publishError(
  { messageId, exchange, routingKey }: Keyed,
  code: PublishErrorCode,
  why: string,
  cause?: unknown,
): PublishError {
  const what = `Message ${messageId} to exchange "${exchange}" with routing key "${routingKey}"`;
  return new PublishError(code, messageId, `${what} ${why}${cause ? ` (${describe(cause)})` : ""}`, cause);
}

export function withoutKey(message: Outgoing): Outgoing {
  const headers = withoutHeaders(message.options.headers, (name) => name === BROKER_KEY_HEADER);
  return { ...message, options: { ...message.options, headers } };
}

function json(body: unknown): Buffer {
  const text = JSON.stringify(body) as string | undefined;
  if (text === undefined) throw new TypeError(`The body must be bytes or a JSON value, but is ${describe(body)}`);
  return Buffer.from(text);
}

export function usable(name: string, value: unknown): string {
  try {
    return keyPart(value, name);
  } catch (cause) {
    throw new TypeError(describe(cause), { cause });
  }
}

/** A return is matched by these, so they must come back as they were sent. */
function shortText(name: string, value: string): string {
  if (typeof value === "string" && Buffer.byteLength(value) <= 255 && !/\p{Surrogate}/u.test(value)) return value;
  throw new TypeError(`${name} must be well-formed text of at most 255 bytes`);
}
