import { createHash } from "node:crypto";
import { isTransportHeader } from "./headers.ts";
import { describe, UnusableError } from "./errors.ts";
import type { Message, Unchecked } from "./message.ts";

type KeyPart = string | number | bigint | null | undefined;

/** One value, or several that together identify something. A missing or empty part parks the message. */
export type Key = KeyPart | readonly KeyPart[];

export type KeyOf<Body = Unchecked> = (message: Message<Body>) => Key;

/** The text under which a message's key is recorded. Throws when it could stand for more than one key. */
export function readKey(message: Message, keyOf?: KeyOf, what = "key"): string {
  if (!keyOf) return keyPart(message.messageId, "message id");
  let key: Key;
  try {
    key = keyOf(message);
  } catch (cause) {
    throw new UnusableError("bad-key", `The ${what} cannot be read: ${describe(cause)}`, cause);
  }
  if (Array.isArray(key) && key.length > 0) return JSON.stringify(key.map((part) => keyPart(part, what)));
  const text = keyPart(key, what);
  if (/\bundefined\b|\[object Object\]/.test(text)) {
    throw new UnusableError(
      "bad-key",
      `The ${what} ${JSON.stringify(text)} looks built from a missing field. If it is right, return it in an array`,
    );
  }
  return text;
}

/** What is left of bytes that were not UTF-8, and halves of surrogate pairs, which would be encoded as the same. */
const DAMAGED = /[\uFFFD\p{Surrogate}]/u;

export function keyPart(value: unknown, what: string): string {
  const refuse = (problem: string): never => {
    throw new UnusableError("bad-key", `The ${what} ${problem}`);
  };
  if (typeof value === "string") {
    if (value.trim() === "") refuse("is empty");
    return DAMAGED.test(value) ? refuse("is not valid Unicode, so it cannot be told from others") : value;
  }
  if (typeof value === "bigint" || Number.isSafeInteger(value)) return String(value);
  if (typeof value === "number") return refuse(`is the number ${value}, which may have been rounded. Send it as text`);
  return refuse(value == null ? "is missing" : `must be text or an integer, but is ${describe(value)}`);
}

/** Headers that tracers, brokers and other clients' retries set anew on each send. A stored format: see `fingerprint`. */
const VOLATILE = new RegExp(
  `^(${[
    "traceparent|tracestate|baggage|b3|x-b3-.*|uber-trace-id|uberctx-.*|ot-(tracer|baggage)-.*|sw8.*|newrelic",
    "x-datadog-.*|dd-pathway-ctx.*|sentry-trace|elastic-apm-traceparent|x-amzn-trace-id|x-cloud-trace-context",
    "diagnostic-id|x-request-id|x-dynatrace|x-instana-.*",
    "spring_(listener_return|returned_message)_correlation|x-exception-.*|x-original-.*|retry[-_]count|x-retry-count",
    "x-received-from|x-shovelled.*|x-routed-by|x-opt-.*|x-stream-offset|timestamp_in_ms",
  ].join("|")})$`,
  "i",
);

/**
 * A key for messages that have no id: the SHA-256 of the routing key, the `type` property, the headers and the body.
 * Headers that change on redelivery, retry or tracing are left out. An unknown header counts, since merging two
 * messages that differ is worse than letting a duplicate through.
 */
export function fingerprint({ ignoreHeaders = [] }: { ignoreHeaders?: string[] } = {}): KeyOf<unknown> {
  const counts = (name: string): boolean =>
    !isTransportHeader(name) && !VOLATILE.test(name) && !ignoreHeaders.includes(name);
  return ({ routingKey, properties, headers, content }) => {
    const names = Object.keys(headers).filter(counts).sort();
    const table = names.map((name) => [name, canonical(name, headers[name])]);
    return createHash("sha256")
      .update(JSON.stringify([routingKey, properties.type ?? null, table]))
      .update(content)
      .digest("hex");
  };
}

/** The broker may reorder a table. amqplib reads a 64-bit integer as a double, and any string as UTF-8. */
function canonical(header: string, value: unknown): unknown {
  const inexact =
    typeof value === "number"
      ? Math.abs(value) > Number.MAX_SAFE_INTEGER
      : typeof value === "string" && DAMAGED.test(value);
  if (inexact)
    throw new Error(`header "${header}" cannot be read exactly. Send it as text, or list it in ignoreHeaders`);
  if (Buffer.isBuffer(value)) return { bytes: value.toString("base64") };
  if (Array.isArray(value)) return value.map((item) => canonical(header, item));
  if (typeof value !== "object" || value === null) return value;
  const entries = Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1));
  return { table: entries.map(([name, item]) => [name, canonical(header, item)]) };
}
