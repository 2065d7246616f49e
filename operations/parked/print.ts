import { isUtf8 } from "node:buffer";
import { table } from "../support/terminal.ts";
import type { Entry } from "./entry.ts";
import type { Found } from "./index.ts";

const MAX_ERROR_COLUMNS = 80;
/** Headers can nest deeper than `JSON.stringify` can go. */
const MAX_DEPTH = 100;

/** Anyone who can publish chooses this text, so control characters are escaped. */
export function visible(text: string): string {
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

const lines = (text: string): string => text.split(/\r?\n/).map(visible).join("\n");

export function entryTable(entries: (Entry & { queue: string })[]): string {
  if (entries.length === 0) return "No parked message matches.";
  const rows = entries.map(({ queue, id, parkedAt, reason, attempts, routingKey, error }) =>
    [queue, id, parkedAt, reason, attempts, routingKey, error?.split("\n")[0]?.slice(0, MAX_ERROR_COLUMNS)].map(
      (cell = "-") => (typeof cell === "number" ? cell : visible(cell)),
    ),
  );
  return table([["queue", "id", "parked at", "reason", "attempts", "routing key", "error"], ...rows]);
}

/** The whole message, for JSON. */
export function details({ entry, message: { content, properties } }: Found): object {
  const { headers = {}, ...rest } = properties;
  const bodyEncoding = isUtf8(content) ? "utf8" : "base64";
  return {
    ...entry,
    properties: rest,
    headers: printable(headers),
    bodyEncoding,
    body: content.toString(bodyEncoding),
  };
}

function printable(value: unknown, depth = 0): unknown {
  if (typeof value !== "object" || value === null || Buffer.isBuffer(value)) return value;
  if (depth === MAX_DEPTH) return `(nested more than ${MAX_DEPTH} deep)`;
  if (Array.isArray(value)) return value.map((item) => printable(item, depth + 1));
  return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, printable(item, depth + 1)]));
}

export function detailsText(found: Found): string {
  const { body, ...rest } = details(found) as { body: string };
  const rows = Object.entries(rest).flatMap(([name, value]: [string, unknown]) =>
    value === undefined ? [] : [[name, visible(typeof value === "string" ? value : JSON.stringify(value))]],
  );
  return `${table(rows)}\n\n${lines(body)}\n`;
}
