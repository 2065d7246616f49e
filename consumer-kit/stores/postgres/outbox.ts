import type { OutboxDialect } from "../sql/outbox-dialect.ts";

const hasId = (ids: string[]): string => `id = ANY (CAST('{${ids.join()}}' AS bigint[]))`;

/** A row that fails the condition is locked, but not rewritten. */
const lock = (slot: number): string =>
  `INSERT INTO oncemq_outbox_locks (slot) VALUES (${slot}) ON CONFLICT (slot) DO UPDATE SET slot = ${slot} WHERE false`;

export const postgresOutbox: OutboxDialect = {
  // An index cannot be searched by clock_timestamp(), and now() is the start of the transaction.
  time: (plusMs) => (plusMs ? `statement_timestamp() + interval '${plusMs} milliseconds'` : "statement_timestamp()"),
  msUntil: (time) => `ceil(extract(epoch FROM ${time} - statement_timestamp()) * 1000)`,
  textAsHex: (column) => `encode(convert_to(${column}, 'UTF8'), 'hex')`,
  bytesAsHex: (column) => `encode(${column}, 'hex')`,
  database: "CAST(current_database() AS text)",
  lock,
  // The condition makes the server take the lock before it draws the row's id. An error fails all later statements.
  add: (insert, slot) => [
    slot === undefined
      ? insert()
      : `WITH locked AS (${lock(slot)} RETURNING 1) ${insert("(SELECT COUNT(*) FROM locked) >= 0")}`,
  ],
  through: () => "oncemq_outbox",
  select: (column, ids) => `SELECT ${column} FROM oncemq_outbox WHERE ${hasId(ids)}`,
  update: (changes, ids, condition = "TRUE") =>
    `UPDATE oncemq_outbox SET ${changes} WHERE ${hasId(ids)} AND ${condition}`,
  delete: (ids) => `DELETE FROM oncemq_outbox WHERE ${hasId(ids)}`,
  // With "=" in place of BETWEEN, the planner may walk the primary key and filter it, which reads the whole backlog.
  firstOfKeys: (column, keys, limit) =>
    `SELECT head.* FROM unnest(CAST('{${keys.map((key) => `"${key}"`).join()}}' AS text[])) AS wanted, LATERAL (` +
    `SELECT ${column} FROM oncemq_outbox WHERE order_key BETWEEN decode(wanted, 'hex') AND decode(wanted, 'hex') ` +
    `ORDER BY order_key, id LIMIT ${limit}) AS head`,
};
