import { createHash, hash } from "node:crypto";
import { type Headers, HEADERS, isTransportHeader } from "./headers.ts";
import { DAMAGED, type KeyOf } from "./keys.ts";
import type { Message } from "./message.ts";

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

export const isFingerprinted = (header: string): boolean => !isTransportHeader(header) && !VOLATILE.test(header);

type Fingerprinted = Pick<Message, "routingKey" | "properties" | "headers" | "content">;

/** Every `ignoreHeaders` that this process uses, by its JSON. */
const ignoreLists = new Map<string, string[]>();
/** For a message with at most this many headers, a shortened copy also serves consumers that ignore any one of them. */
const FEW_HEADERS = 8;

/**
 * A key for messages that have no id: the SHA-256 of the routing key, the `type` property, the headers and the body.
 * Headers that change on redelivery, retry or tracing are left out. An unknown header counts, since merging two
 * messages that differ is worse than letting a duplicate through.
 */
export function fingerprint({ ignoreHeaders = [] }: { ignoreHeaders?: string[] } = {}): KeyOf<unknown> {
  ignoreLists.set(JSON.stringify(ignoreHeaders), ignoreHeaders);
  return (message) => originalFingerprint(message, ignoreHeaders);
}

function digest({ routingKey, properties, headers, content }: Fingerprinted, ignored: string[]): string {
  const names = Object.keys(headers).filter((name) => isFingerprinted(name) && !ignored.includes(name));
  const table = names.sort().map((name) => [name, canonical(name, headers[name])]);
  return createHash("sha256")
    .update(JSON.stringify([routingKey, properties.type ?? null, table]))
    .update(content)
    .digest("hex");
}

/** An alias is this prefix and an original fingerprint. It names the copy's own digest, so it fits no other message. */
const aliasPrefix = (own: string, ignored: string[]): string =>
  `${hash("sha256", JSON.stringify([own, [...new Set(ignored)].sort()])).slice(0, 16)}:`;

const texts = (value: unknown): string[] => [value].flat().filter((item) => typeof item === "string");

function originalFingerprint(message: Fingerprinted, ignored: string[]): string {
  const { headers } = message;
  const own = digest(message, ignored);
  if (headers[HEADERS.fingerprints] === undefined) return own;

  const shortened = texts(headers[HEADERS.shortened]).filter(isFingerprinted);
  if (shortened.every((name) => ignored.includes(name))) return own;
  const relevant = ignored.filter((name) => isFingerprinted(name) && (name in headers || shortened.includes(name)));
  for (const prefix of [aliasPrefix(own, ignored), aliasPrefix(own, relevant)]) {
    const alias = texts(headers[HEADERS.fingerprints]).find((each) => each.startsWith(prefix));
    if (alias) return alias.slice(prefix.length);
  }
  throw new Error(`these headers were shortened, and the copy has no fingerprint from before: ${shortened.join(", ")}`);
}

/** Returns a function that gives the value of `x-oncemq-fingerprints` for a copy of `message` with shortened headers. */
export function fingerprintAliases(message: Fingerprinted): (shortened: Headers) => string[] {
  const names = Object.keys(message.headers).filter(isFingerprinted);
  const lists = [[], ...ignoreLists.values(), ...(names.length <= FEW_HEADERS ? names.map((name) => [name]) : [])];
  const originals = lists.flatMap((ignored) => {
    try {
      return [{ ignored, original: originalFingerprint(message, ignored) }];
    } catch {
      return []; // The message has no fingerprint with this list, so its copy gets none.
    }
  });
  return (headers) => [
    ...new Set(
      originals.map(
        ({ ignored, original }) => aliasPrefix(digest({ ...message, headers }, ignored), ignored) + original,
      ),
    ),
  ];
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
