import type { Message, XDeath } from "amqplib";
import { replayCopyOf } from "../../consumer-kit/broker/copies.ts";
import { failedAttempts, HEADERS, type Origin, originOf } from "../../consumer-kit/core/headers.ts";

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
  const { exchange, routingKey } = originOf(message);
  const id = message.properties.messageId as string | undefined;
  return { id, reason: "unroutable", error: undefined, parkedAt: undefined, attempts: 0, exchange, routingKey };
}

/** A dedup queue parks a duplicate with the reason `maxlen`, which means nothing else if it drops none for length. */
export function parkedEntry(message: Message, maxlenIsDuplicate: boolean): Entry {
  const { headers = {} } = message.properties;
  const text = (name: string): string | undefined => (typeof headers[name] === "string" ? headers[name] : undefined);
  const origin: Record<string, unknown> = replayCopyOf(message).options.headers;
  // The kit strips the broker's history from its copies, so one that has it was parked by the broker.
  const death: Partial<XDeath> | undefined = headers["x-death"]?.[0];
  const why = death?.reason
    ? {
        reason: death.reason === "maxlen" && maxlenIsDuplicate ? DUPLICATE : death.reason,
        error: undefined,
        parkedAt: death.time && new Date(death.time.value * 1000).toISOString(),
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
