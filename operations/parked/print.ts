import { isUtf8 } from "node:buffer";
import { table } from "../support/terminal.ts";
import type { Entry } from "./entry.ts";
import type { Found } from "./index.ts";

const MAX_ERROR_COLUMNS = 80;

/** Anyone who can publish chooses this text, so it must not steer the terminal. */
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
  return { ...entry, properties: rest, headers, bodyEncoding, body: content.toString(bodyEncoding) };
}

export function detailsText(found: Found): string {
  const { body, ...rest } = details(found) as { body: string };
  const rows = Object.entries(rest).flatMap(([name, value]: [string, unknown]) =>
    value === undefined ? [] : [[name, visible(typeof value === "string" ? value : JSON.stringify(value))]],
  );
  return `${table(rows)}\n\n${lines(body)}\n`;
}
