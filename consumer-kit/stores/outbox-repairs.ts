// What an operator does to the outbox table, while relays keep running.
import { releaseKeys } from "./outbox-claims.ts";
import { fields, fromHex, notLeased, outboxDialect, type OutboxTable } from "./outbox-table.ts";
import type { Sql } from "./sql/dialect.ts";

/** A row must match all that is given. */
export interface RowFilter {
  rows?: number[];
  messageIds?: string[];
  exchange?: string;
  failed?: boolean;
  /** Its last try was refused. */
  refused?: boolean;
}

export interface RowStatus {
  id: string;
  /** In hex, or empty. */
  orderKey: string;
  state: "failed" | "sending" | "held" | "retrying" | "delayed" | "due";
  /** Negative once the row is due. */
  dueInMs: number;
  error: string;
}

const PAGE_ROWS = 1000;
const IDLE_TIMEOUT_MS = 10_000;

function conditionsOf({ store: { dialect } }: OutboxTable, filter: RowFilter): string[] {
  const among = (column: string, values?: unknown[]): string | undefined =>
    values && `${column} IN (${values.map((value) => dialect.literal(value)).join(", ")})`;
  return [
    among("id", filter.rows),
    among("message_id", filter.messageIds),
    filter.exchange !== undefined && among("exchange", [filter.exchange]),
    filter.failed && "failed",
    filter.refused && "last_error IS NOT NULL",
  ].flatMap((condition) => condition || []);
}

/** The first `limit` rows that match, oldest first. */
export async function findRows(table: OutboxTable, filter: RowFilter, limit = Infinity): Promise<RowStatus[]> {
  const { time, msUntil, textAsHex, bytesAsHex } = outboxDialect(table.store);
  const state =
    `CASE WHEN failed THEN 'failed' WHEN leased_until > ${time()} THEN 'sending' ` +
    `WHEN held THEN 'held' WHEN last_error IS NOT NULL THEN 'retrying' WHEN due_at > ${time()} THEN 'delayed' ` +
    "ELSE 'due' END";
  const optional = [bytesAsHex("order_key"), textAsHex("last_error")].map((value) => `COALESCE(${value}, '')`);
  const column = fields("id", state, msUntil("due_at"), ...optional);
  const found: RowStatus[] = [];
  for (let more = true; more && found.length < limit;) {
    const conditions = [`id > ${found.at(-1)?.id ?? 0}`, ...conditionsOf(table, filter)].join(" AND ");
    const count = Math.min(PAGE_ROWS, limit - found.length);
    const page = await table.query(
      `SELECT ${column} FROM oncemq_outbox WHERE ${conditions} ORDER BY id LIMIT ${count}`,
    );
    for (const [id = "", state, dueInMs, orderKey = "", error] of page) {
      found.push({ id, orderKey, state: state as RowStatus["state"], dueInMs: Number(dueInMs), error: fromHex(error) });
    }
    more = page.length === count;
  }
  return found;
}

/** Ends the rows' back-off. They keep their count of tries, and so go as resends. Returns how many it changed. */
export function retryRows(table: OutboxTable, rows: RowStatus[]): Promise<number> {
  const { update } = outboxDialect(table.store);
  return inPages(table, rows, (sql, ids) =>
    sql.write(update("failed = FALSE, next_try_at = due_at", ids, notLeased(sql))),
  );
}

/** Deletes rows, which lets the next row of each order key go. Returns how many were still there. */
export function dropRows(table: OutboxTable, rows: RowStatus[]): Promise<number> {
  return inPages(table, rows, async (sql, ids, page) => {
    const count = await sql.write(outboxDialect(sql).delete(ids));
    await releaseKeys(sql, page);
    return count;
  });
}

async function inPages(
  table: OutboxTable,
  rows: RowStatus[],
  change: (sql: Sql, ids: string[], page: RowStatus[]) => Promise<number>,
): Promise<number> {
  let count = 0;
  for (let start = 0; start < rows.length; start += PAGE_ROWS) {
    const page = rows.slice(start, start + PAGE_ROWS);
    const ids = page.map(({ id }) => id);
    count += await table.exclusively(IDLE_TIMEOUT_MS, (sql) => change(sql, ids, page));
  }
  return count;
}
