import type { Message } from "amqplib";
import { HEADERS, isTransportHeader } from "../../consumer-kit/core/headers.ts";
import { parseOrUndefined } from "../../consumer-kit/core/json.ts";
import { shortKey } from "../../consumer-kit/core/records.ts";
import { declaredObjects, type StackOutputs } from "../../infra/base/outputs.ts";
import { vhostOf } from "../../infra/change/change.ts";
import { withSession } from "../support/session.ts";
import { DUPLICATE, type Entry } from "./entry.ts";
import { Parked, parkingQueues } from "./index.ts";
import { visible } from "./print.ts";

const MAX_SHOWN = 20;

export interface ParkedMatch extends Entry {
  /** `content` is a guess: the message carries no key, and its body or headers mention every part of this one. */
  matchedBy: "key" | "messageId" | "content";
}

export interface ParkedSearch {
  /** At most 20: the certain matches, then the guesses, each oldest first. */
  matches: ParkedMatch[];
  /** How many more matched. */
  omitted: number;
  /** Why the parked queue could not be read. `matches` then proves nothing. */
  error?: string;
}

/** Looks for a key among a queue's parked messages, and removes none. Undefined for a queue that parks nothing. */
export async function findParked(outputs: StackOutputs, queue: string, key: string): Promise<ParkedSearch | undefined> {
  const objects = declaredObjects(outputs);
  if (!parkingQueues(objects).includes(queue)) return undefined;
  const match = matcher(key);
  const found: ParkedMatch[] = [];
  try {
    await withSession(outputs.environment, vhostOf(objects), (session) =>
      new Parked(session, objects, queue).look({}, ({ entry, message }) => {
        const matchedBy = match(message);
        if (matchedBy) found.push({ ...entry, matchedBy });
      }),
    );
  } catch (error) {
    return { matches: [], omitted: 0, error: (error as Error).message };
  }
  found.sort((a, b) => Number(isGuess(a)) - Number(isGuess(b)));
  return { matches: found.slice(0, MAX_SHOWN), omitted: Math.max(0, found.length - MAX_SHOWN) };
}

const isGuess = ({ matchedBy }: ParkedMatch): boolean => matchedBy === "content";

/**
 * A message has no key header when its key is its id or could not be read, and when the broker, another client or an
 * older kit parked it. The consumer's `key` function is not available here, so such a message is searched as text.
 */
function matcher(key: string): (message: Message) => ParkedMatch["matchedBy"] | undefined {
  const header = shortKey(key);
  const parsed = parseOrUndefined(key);
  const patterns = (Array.isArray(parsed) && parsed.length > 0 ? parsed.map(String) : [key]).map(wholeWord);
  return ({ content, properties }) => {
    const { headers = {} } = properties;
    if (headers[HEADERS.key] === header) return "key";
    if (properties.messageId === key) return "messageId";
    if (HEADERS.key in headers) return undefined;
    const body = content.toString();
    const values = Object.entries(headers).flatMap(([name, value]) =>
      isTransportHeader(name) ? [] : [value as unknown],
    );
    // The raw body keeps 64-bit integers, and the parsed one undoes escapes such as \u00e9.
    const text = `${body} ${JSON.stringify([parseOrUndefined(body), values, properties.messageId, properties.correlationId])}`;
    return patterns.every((pattern) => pattern.test(text)) ? "content" : undefined;
  };
}

/** Matches the text as JSON writes it, but not inside a longer id: "pay-1" is not in "pay-12". */
function wholeWord(text: string): RegExp {
  const escaped = JSON.stringify(text)
    .slice(1, -1)
    .replace(/[$()*+.?[\\\]^{|}]/g, "\\$&");
  return new RegExp(`(?<![\\p{L}\\p{N}_-])${escaped}(?![\\p{L}\\p{N}_-])`, "u");
}

/** Table rows for `oncemq key show`. */
export function parkedRows(search: ParkedSearch | undefined): string[][] {
  if (!search) return [["Parked", "not in use"]];
  if (search.error) return [["Parked", `unknown, as the queue cannot be read: ${search.error}`]];
  if (search.matches.length === 0) return [["Parked", "no message"]];
  const rows = search.matches.flatMap((match) => {
    const { id, parkedAt, reason, attempts, error } = match;
    const what = id === undefined ? "a message without an id" : `message ${JSON.stringify(id)}`;
    const summary = `${what}${parkedAt ? ` at ${parkedAt}` : ""}, reason ${reason}, failed attempts ${attempts}`;
    return [
      [isGuess(match) ? "Parked?" : "Parked", visible(summary)],
      ...(error?.split(/\r?\n/) ?? []).map((line) => ["", `  ${visible(line)}`]),
    ];
  });
  return search.omitted > 0 ? [...rows, ["Parked", `and ${search.omitted} more`]] : rows;
}

/** What the matches mean, or undefined when there is none but the broker's own duplicates. */
export function parkedAdvice(search: ParkedSearch | undefined, queue: string): string | undefined {
  const failures = search?.matches.filter(({ reason }) => reason !== DUPLICATE) ?? [];
  if (failures.length === 0) return undefined;
  const finding = failures.every(isGuess)
    ? "A parked message mentions this key, but does not record its own key, so it may be another message."
    : "A message with this key is parked.";
  return `${finding} "oncemq parked show ${queue} --id ID" prints it, and "oncemq parked replay" sends it back.`;
}
