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
