/**
 * Creates the inbox table. `id` is the SHA-256 of the consumer's name and the key, so no collation merges two keys.
 * Times are UTC. Each row carries its own expiry, so consumers with different retentions can share the table.
 */
export const INBOX_TABLE_SQL = `CREATE TABLE IF NOT EXISTS oncemq_inbox (
  id BINARY(32) NOT NULL PRIMARY KEY,
  payload_hash BINARY(32) NULL,
  processed_at DATETIME(3) NOT NULL DEFAULT (UTC_TIMESTAMP(3)),
  expires_at DATETIME NOT NULL DEFAULT (UTC_TIMESTAMP() + INTERVAL 7 DAY),
  KEY by_expiry (expires_at)
) ENGINE=InnoDB`;

/**
 * Creates the outbox table. `options` has a message's publish options, as JSON. A relay takes a row at `next_try_at`: it
 * sets `claim` and `leased_until`, raises `tries`, and commits before it sends. `held` marks a row that waits behind an
 * earlier one of its order key. Times are UTC.
 */
export const OUTBOX_TABLE_SQL = `CREATE TABLE IF NOT EXISTS oncemq_outbox (
  id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  message_id VARCHAR(255) NOT NULL,
  exchange VARCHAR(255) NOT NULL,
  routing_key VARCHAR(255) NOT NULL,
  order_key VARBINARY(255) NULL,
  options MEDIUMTEXT NOT NULL,
  body LONGBLOB NOT NULL,
  due_at DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
  next_try_at DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
  tries INT NOT NULL DEFAULT 0,
  claim BIGINT NOT NULL DEFAULT 0,
  leased_until DATETIME(6) NOT NULL DEFAULT '2000-01-01',
  held BOOLEAN NOT NULL DEFAULT FALSE,
  failed BOOLEAN NOT NULL DEFAULT FALSE,
  last_error TEXT NULL,
  KEY by_next_try (next_try_at, id),
  KEY by_order_key (order_key, id),
  KEY by_due (failed, due_at)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin`;

/** Rows that exist only to be locked: one for each hash of an order key, and one on which the relays take turns. */
export const OUTBOX_LOCKS_TABLE_SQL = `CREATE TABLE IF NOT EXISTS oncemq_outbox_locks (
  slot INT NOT NULL PRIMARY KEY
) ENGINE=InnoDB`;
