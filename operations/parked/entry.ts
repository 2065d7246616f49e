import type { Message } from "amqplib";
import { replayCopyOf } from "../../consumer-kit/broker/copies.ts";
import { deathsOf, failedAttempts, HEADERS, type Origin } from "../../consumer-kit/core/headers.ts";

/** What a parked message says about itself. */
export interface Entry extends Origin {
  id: string | undefined;
  /** The kit's reason, the broker's, "duplicate", "unroutable" or "unknown". */
  reason: string;
  error: string | undefined;
  attempts: number;
  /** ISO 8601. */
  parkedAt: string | undefined;
}

export const DUPLICATE = "duplicate";

export interface Filter {
  id?: string[];
  reason?: string;
  /** Part of the error's text. */
  error?: string;
  routingKey?: string;
  /** Part of the body. */
  body?: string;
  since?: Date;
  before?: Date;
  /** Stop after this many matches. The oldest come first. */
  limit?: number;
}

export function unroutableEntry(message: Message): Entry {
  // The broker keeps an unroutable message's exchange and routing key. Headers that name others are an older message's.
  const { exchange, routingKey } = message.fields;
  const id = message.properties.messageId as string | undefined;
  return { id, reason: "unroutable", error: undefined, parkedAt: undefined, attempts: 0, exchange, routingKey };
}

/** A dedup queue parks a duplicate with the reason `maxlen`, which means nothing else if it drops none for length. */
export function parkedEntry(message: Message, maxlenIsDuplicate: boolean): Entry {
  const origin: Record<string, unknown> = replayCopyOf(message).options.headers;
  const { headers = {} } = message.properties;
  const text = (name: string): string | undefined => (typeof headers[name] === "string" ? headers[name] : undefined);
  // The kit strips the broker's history from its copies, so one that has it was parked by the broker.
  const [death] = deathsOf(message);
  const why = death
    ? {
        reason: death.reason === "maxlen" && maxlenIsDuplicate ? DUPLICATE : death.reason,
        error: undefined,
        parkedAt: isoTime(death.time),
      }
    : { reason: text(HEADERS.reason) ?? "unknown", error: text(HEADERS.error), parkedAt: text(HEADERS.failedAt) };
  return {
    id: message.properties.messageId as string | undefined,
    ...why,
    attempts: failedAttempts(message),
    exchange: origin[HEADERS.exchange] as string,
    routingKey: origin[HEADERS.routingKey] as string,
  };
}

function isoTime(timestamp: { value: unknown } | undefined): string | undefined {
  const date = new Date(typeof timestamp?.value === "number" ? timestamp.value * 1000 : NaN);
  return Number.isNaN(date.getTime()) ? undefined : date.toISOString();
}

/** Every part of the filter must hold. A message with no time matches no time. */
export function matches(filter: Filter, entry: Entry, content: Buffer): boolean {
  const time = Date.parse(entry.parkedAt ?? "");
  return (
    (filter.id === undefined || filter.id.some((id) => id === entry.id)) &&
    (filter.reason === undefined || filter.reason === entry.reason) &&
    (filter.error === undefined || entry.error?.includes(filter.error) === true) &&
    (filter.routingKey === undefined || filter.routingKey === entry.routingKey) &&
    (filter.body === undefined || content.includes(filter.body)) &&
    (filter.since === undefined || time >= filter.since.getTime()) &&
    (filter.before === undefined || time < filter.before.getTime())
  );
}
