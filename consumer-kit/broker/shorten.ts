import type { Message } from "amqplib";
import { fingerprintAliases, isFingerprinted } from "../core/fingerprint.ts";
import { BROKER_HISTORY, type Headers, HEADERS, originOf } from "../core/headers.ts";
import { headerEntry, type HeaderEntry, sizeOf } from "./properties.ts";

/** If the publisher's headers must be cut anyway, this much of the error's message stays. */
const KEPT_ERROR_BYTES = 200;
/** The note on a copy names this many headers, and ends with "..." if there were more. */
const MAX_NAMES = 8;

/**
 * Makes a copy's headers fit `room` bytes, and notes on the copy which ones it cut or removed. The kit's error message
 * is cut first, and then the other headers by `rank`, largest first.
 */
export function shortenHeaders(
  original: Message,
  entries: HeaderEntry[],
  values: Headers,
  room: number,
): HeaderEntry[] {
  const earlier = [values[HEADERS.shortened]].flat().filter((name) => typeof name === "string");
  const error = values[HEADERS.error];
  const rest = entries.filter(({ name }) => name !== HEADERS.error && name !== HEADERS.shortened);
  const withError = (maxBytes: number, shortened: string[]): HeaderEntry[] => {
    if (typeof error !== "string") return [note(shortened)];
    const text = cut(error, maxBytes);
    return [headerEntry(HEADERS.error, text), note(text === error ? shortened : [...shortened, HEADERS.error])];
  };

  const spare = room - sizeOf(rest) - sizeOf(withError(0, earlier));
  if (spare >= 0) return [...rest, ...withError(spare, earlier)];

  const { routingKey } = originOf(original);
  const headers: Headers = { ...original.properties.headers };
  const aliasesFor = fingerprintAliases({ ...original, routingKey, headers: { ...headers } });
  const aliasBytes = headerEntry(HEADERS.fingerprints, aliasesFor(headers)).bytes.length;
  const kept = new Map(rest.filter(({ name }) => name !== HEADERS.fingerprints).map((entry) => [entry, entry]));
  const shortened = new Set(earlier);
  let keptBytes = sizeOf([...kept.keys()]);
  let needsAliases = HEADERS.fingerprints in values;
  const excess = (): number =>
    keptBytes + (needsAliases ? aliasBytes : 0) + sizeOf(withError(KEPT_ERROR_BYTES, [...shortened])) - room;

  const candidates = [...kept.keys()].sort((a, b) => rank(a) - rank(b) || b.bytes.length - a.bytes.length);
  for (const entry of candidates) {
    if (excess() <= 0) break;
    const { name, bytes } = entry;
    if (shortened.size <= MAX_NAMES) shortened.add(name);
    needsAliases ||= isFingerprinted(name);
    const value = headers[name];
    // Text that is not UTF-8 has another size once it is decoded, so it can only be removed.
    const cuttable =
      (typeof value === "string" || Buffer.isBuffer(value)) && headerEntry(name, value).bytes.equals(bytes);
    const left = cuttable ? Buffer.byteLength(value) - excess() : 0;
    keptBytes -= bytes.length;
    if (cuttable && left > 0) {
      const shorter = headerEntry(name, (headers[name] = cut(value, left)));
      kept.set(entry, shorter);
      keptBytes += shorter.bytes.length;
    } else {
      kept.delete(entry);
      Reflect.deleteProperty(headers, name);
    }
  }
  const aliases = needsAliases ? [headerEntry(HEADERS.fingerprints, aliasesFor(headers))] : [];
  return [...kept.values(), ...aliases, ...withError(KEPT_ERROR_BYTES, [...shortened])];
}

/** Lower ranks are shortened first. A small header such as `traceparent` frees too little to go ahead of the rest. */
function rank({ name, bytes }: HeaderEntry): number {
  if (BROKER_HISTORY.test(name)) return 0;
  if (!isFingerprinted(name) && bytes.length > 1024) return 1;
  return name.startsWith("x-oncemq-") ? 3 : 2;
}

function note(shortened: string[]): HeaderEntry {
  const names = [...new Set(shortened)];
  return headerEntry(HEADERS.shortened, names.length > MAX_NAMES ? [...names.slice(0, MAX_NAMES), "..."] : names);
}

/** Text is cut between characters. */
function cut<T extends string | Buffer>(value: T, maxBytes: number): T {
  if (typeof value !== "string") return value.subarray(0, maxBytes) as T;
  return value.slice(0, new TextEncoder().encodeInto(value, new Uint8Array(maxBytes)).read) as T;
}
