import type { Message, Options } from "amqplib";
import { describe, type FailureReason } from "../core/errors.ts";
import {
  BROKER_HISTORY,
  deathsOf,
  dropStaleRetryHeaders,
  failedAttempts,
  type Headers,
  HEADERS,
  isTransportHeader,
  messageDigest,
  originOf,
  STEERING,
  withoutHeaders,
} from "../core/headers.ts";
import { propertyBytesOf } from "./frames.ts";
import { headerEntry, joinHeaders, joinProperties, sizeOf, splitHeaders, splitProperties } from "./properties.ts";
import { shortenHeaders } from "./shorten.ts";

const MAX_ERROR_CHARACTERS = 1000;
const PERSISTENT = Buffer.of(2);
/** These describe the message itself, so they outlast a replay. */
const KEPT_ON_REPLAY: string[] = [HEADERS.exchange, HEADERS.routingKey, HEADERS.shortened, HEADERS.fingerprints];

export interface Copy {
  content: Buffer;
  /** The properties as amqplib decodes them. Only changes to the headers of the kit and the broker are sent. */
  options: Omit<Options.Publish, "headers"> & { headers: Headers };
  /** The delivery whose property bytes the copy reuses. */
  original: Message;
}

/**
 * A message as it must be republished to move it: persistent and mandatory, with its origin and history, and without
 * the broker key, `CC`, `user_id` (which the broker checks against the sender) or `expiration`.
 * `changes` sets further `x-oncemq-*` headers, or removes those that it gives as `undefined`.
 */
export function copyOf(message: Message, changes: Headers = {}): Copy {
  const { exchange, routingKey } = originOf(message);
  const { userId, expiration, clusterId, deliveryMode, ...properties } = message.properties as unknown as Headers;
  const all: Headers = {
    ...message.properties.headers,
    [HEADERS.exchange]: exchange,
    [HEADERS.routingKey]: routingKey,
    ...changes,
  };
  const headers = withoutHeaders(all, (name) => STEERING.test(name) || all[name] === undefined);
  const options = { ...properties, persistent: true, mandatory: true, headers };
  return { content: message.content, options, original: message };
}

/** The copy that goes to a delay queue or to the parked queue, with one more attempt counted. */
export function failedCopyOf(message: Message, reason: FailureReason, error: Error, changes?: Headers): Copy {
  const copy = copyOf(message, {
    [HEADERS.attempts]: failedAttempts(message) + 1,
    [HEADERS.reason]: reason,
    [HEADERS.error]: describe(error.message).slice(0, MAX_ERROR_CHARACTERS),
    [HEADERS.failedAt]: new Date().toISOString(),
    [HEADERS.copyOf]: messageDigest(message),
    ...changes,
  });
  copy.options.headers = withoutHeaders(copy.options.headers, (name) => BROKER_HISTORY.test(name));
  return copy;
}

/** The copy that takes a parked message back to its queue, with a fresh set of attempts. */
export function replayCopyOf(message: Message): Copy {
  // If the broker parked the message, the oldest entry of `x-death` says how it reached its queue.
  const death = deathsOf(message).at(-1);
  if (death) dropStaleRetryHeaders(message, { exchange: message.fields.exchange, parkedQueue: "" }, death.exchange);
  const origin =
    death && !message.properties.headers?.[HEADERS.exchange] && !message.properties.headers?.[HEADERS.routingKey]
      ? { [HEADERS.exchange]: death.exchange, [HEADERS.routingKey]: death["routing-keys"][0] ?? "" }
      : {};
  const copy = copyOf(message, origin);
  const dropped = (name: string): boolean => isTransportHeader(name) && !KEPT_ON_REPLAY.includes(name);
  copy.options.headers = withoutHeaders(copy.options.headers, dropped);
  return copy;
}

/**
 * A copy's properties in at most `maxBytes`, made from the bytes that the broker delivered. Returns nothing for a
 * delivery that did not come from an amqplib connection.
 */
export function encodeCopy(original: Message, headers: Headers, maxBytes: number): Buffer | undefined {
  const bytes = propertyBytesOf(original.properties);
  if (!bytes) return undefined;
  const parts = splitProperties(bytes);
  const unchanged = (name: string): boolean =>
    !isTransportHeader(name) || (name in headers && Object.is(headers[name], original.properties.headers?.[name]));
  const entries = [
    ...splitHeaders(parts.get("headers")).filter(({ name }) => unchanged(name)),
    ...Object.keys(headers).flatMap((name) => (unchanged(name) ? [] : headerEntry(name, headers[name]))),
  ];

  parts.delete("userId");
  parts.delete("expiration");
  parts.set("deliveryMode", PERSISTENT);
  const room = maxBytes - joinProperties(parts.set("headers", joinHeaders([]))).length;
  const fitting = sizeOf(entries) <= room ? entries : shortenHeaders(original, entries, headers, room);
  return joinProperties(parts.set("headers", joinHeaders(fitting)));
}
