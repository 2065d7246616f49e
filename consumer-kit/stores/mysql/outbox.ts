import type { OutboxDialect } from "../sql/outbox-dialect.ts";

/** With `id IN (...)`, MySQL scans a small table, and then waits for the rows of transactions that are still open. */
const withIds = (ids: string[]): string =>
  `JSON_TABLE('[${ids.join()}]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) AS ids ` +
  "STRAIGHT_JOIN oncemq_outbox FORCE INDEX (PRIMARY) ON id = wanted";

const lock = (slot: number): string =>
  `INSERT INTO oncemq_outbox_locks (slot) VALUES (${slot}) ON DUPLICATE KEY UPDATE slot = slot`;

export const mysqlOutbox: OutboxDialect = {
  time: (plusMs) => (plusMs ? `UTC_TIMESTAMP(6) + INTERVAL ${plusMs}000 MICROSECOND` : "UTC_TIMESTAMP(6)"),
  msUntil: (time) => `CEIL(TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), ${time}) / 1000)`,
  textAsHex: (column) => `HEX(${column})`,
  bytesAsHex: (column) => `HEX(${column})`,
  database: "DATABASE()",
  lock,
  // After a deadlock each statement commits by itself. ROW_COUNT() is -1 after an error, and the variable passes that on.
  add(insert, slot, { id, isFirst }) {
    const earlier = isFirst ? [] : [`NOT (@oncemq_failed_adds <=> ${id})`];
    if (slot === undefined) return [insert(...earlier)];
    return [lock(slot), insert(...earlier, `IF(ROW_COUNT() < 0, (@oncemq_failed_adds := ${id}) < 0, TRUE)`)];
  },
  through: (index) => `oncemq_outbox FORCE INDEX (${index})`,
  select: (column, ids) => `SELECT ${column} FROM ${withIds(ids)}`,
  update: (changes, ids, condition = "TRUE") => `UPDATE ${withIds(ids)} SET ${changes} WHERE ${condition}`,
  delete: (ids) => `DELETE oncemq_outbox FROM ${withIds(ids)}`,
  // Not LATERAL, with which MySQL sorts all the rows of a key to find the first.
  firstOfKeys: (column, keys, limit) =>
    keys
      .map(
        (key) =>
          `(SELECT ${column} FROM oncemq_outbox FORCE INDEX (by_order_key) ` +
          `WHERE order_key = x'${key}' ORDER BY id LIMIT ${limit})`,
      )
      .join(" UNION ALL "),
};
