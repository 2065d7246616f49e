// How rows pass between the table and the relays. Run each function inside `OutboxTable.exclusively`.
//
// A relay looks at a row once its `next_try_at` has come, unless it is leased. A refusal moves that time to the end of
// a back-off. A row behind an earlier one of its order key is "held" until that one is deleted. A claim changes no
// indexed column, because that would double the database's work for each row.
import { fields, flag, notLeased, outboxDialect, readFields } from "./outbox-table.ts";
import type { Sql } from "./sql/dialect.ts";

/** Rows to send one after the other: the first rows of an order key, or one row that has no key. */
export interface Sequence {
  /** In hex, or empty. */
  orderKey: string;
  ids: string[];
}

/** What became of a claimed row. */
export type RowResult = { id: string; orderKey: string; claim: number } & (
  { status: "stored" | "unsent" } | { status: "refused"; reason: string; failed: boolean; retryMs: number }
);

/** A held row is still looked at this often, in case someone has deleted the row ahead of it by hand. */
const HOLD_MS = 600_000;
const MAX_SEQUENCE_ROWS = 200;

const hold = (sql: Sql): string => `held = TRUE, next_try_at = ${outboxDialect(sql).time(HOLD_MS)}`;

/**
 * Claims about `maxRows` due rows, and counts a try for each. `more` says that it should be called again, and `cut`
 * that `maxBytes` was the limit.
 */
export async function claimRows(
  sql: Sql,
  { claim, leaseMs, maxRows, maxBytes }: { claim: number; leaseMs: number; maxRows: number; maxBytes: number },
): Promise<{ sequences: Sequence[]; more: boolean; cut: boolean }> {
  const { time, through, update, firstOfKeys, bytesAsHex } = outboxDialect(sql);
  const isDue = `next_try_at <= ${time()} AND ${notLeased(sql)}`;
  const common = ["id", `COALESCE(${bytesAsHex("order_key")}, '')`, "OCTET_LENGTH(body) + OCTET_LENGTH(options)"];
  const due = await readFields(
    sql,
    `SELECT ${fields(...common)} FROM ${through("by_next_try")} ` +
      `WHERE ${isDue} ORDER BY next_try_at, id LIMIT ${maxRows}`,
  );

  const firstRows = new Map(due.flatMap(([, key]) => (key ? [[key, [] as string[][]] as const] : [])));
  if (firstRows.size > 0) {
    const column = fields(...common, flag(isDue), flag(`due_at <= ${time()} AND NOT failed`));
    const perKey = Math.min(Math.ceil(maxRows / firstRows.size), MAX_SEQUENCE_ROWS);
    const rows = await readFields(sql, firstOfKeys(column, [...firstRows.keys()], perKey));
    for (const row of rows.sort(([a], [b]) => Number(a) - Number(b))) firstRows.get(row[1] as string)?.push(row);
  }

  const sequences: Sequence[] = [];
  const claimed = new Set<string>();
  const held: string[] = [];
  let bytes = 0;
  for (const row of due) {
    if (bytes >= maxBytes) break;
    const [id = "", orderKey = ""] = row;
    const ids: string[] = [];
    for (const [next = "", , size, mayLead, mayFollow] of orderKey ? (firstRows.get(orderKey) ?? []) : [row]) {
      if (orderKey && !(ids.length === 0 ? mayLead : mayFollow && bytes < maxBytes)) break;
      ids.push(next);
      claimed.add(next);
      bytes += Number(size);
    }
    firstRows.delete(orderKey);
    if (ids.length > 0) sequences.push({ orderKey, ids });
    if (!claimed.has(id)) held.push(id);
  }

  const lease = `claim = ${claim}, tries = tries + 1, leased_until = ${time(leaseMs)}`;
  if (claimed.size > 0) await sql.write(update(lease, [...claimed]));
  if (held.length > 0) await sql.write(update(hold(sql), held));
  const cut = bytes >= maxBytes;
  return { sequences, more: cut || due.length === maxRows, cut };
}

export async function renewClaim(sql: Sql, claim: number, ids: string[], leaseMs: number): Promise<void> {
  const { update, time } = outboxDialect(sql);
  await sql.write(update(`leased_until = ${time(leaseMs)}`, ids, `claim = ${claim}`));
}

/** Deletes the stored rows, and gives up the others unless another relay has claimed them since. Safe to repeat. */
export async function settleRows(sql: Sql, results: RowResult[]): Promise<void> {
  const dialect = outboxDialect(sql);
  const stored: string[] = [];
  const updates = new Map<string, { result: RowResult; ids: string[] }>();
  for (const result of results) {
    if (result.status === "stored") {
      stored.push(result.id);
      continue;
    }
    const kind = `${result.claim} ${result.status === "refused" ? `${result.retryMs} ${result.reason}` : !result.orderKey}`;
    const alike = updates.get(kind) ?? { result, ids: [] };
    updates.set(kind, alike);
    alike.ids.push(result.id);
  }
  if (stored.length > 0) await sql.write(dialect.delete(stored));
  for (const { result, ids } of updates.values()) {
    const changes =
      result.status === "refused"
        ? `held = FALSE, failed = ${result.failed}, last_error = ${sql.literal(result.reason)}, ` +
          `next_try_at = ${dialect.time(result.retryMs)}`
        : `tries = tries - 1${result.orderKey ? `, ${hold(sql)}` : ""}`;
    await sql.write(
      dialect.update(`claim = 0, leased_until = '2000-01-01', ${changes}`, ids, `claim = ${result.claim}`),
    );
  }
  await releaseKeys(sql, results);
}

/** Stops holding the first row of each of these rows' order keys. */
export async function releaseKeys(sql: Sql, rows: { orderKey: string }[]): Promise<void> {
  const { firstOfKeys, update } = outboxDialect(sql);
  const keys = [...new Set(rows.map(({ orderKey }) => orderKey))].filter(Boolean);
  if (keys.length === 0) return;
  const first = await readFields(sql, firstOfKeys(fields("id", flag("held")), keys, 1));
  const ids = first.flatMap(([id = "", held]) => (held ? [id] : []));
  if (ids.length > 0) await sql.write(update("held = FALSE, next_try_at = due_at", ids));
}
