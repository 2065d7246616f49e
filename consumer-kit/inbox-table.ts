/** Creates the inbox table. `id` is the SHA-256 of the consumer's name and the key, so no collation merges two keys. */
export const INBOX_TABLE_SQL = `CREATE TABLE IF NOT EXISTS oncemq_inbox (
  id BINARY(32) NOT NULL PRIMARY KEY,
  processed_at TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3),
  KEY by_age (processed_at)
) ENGINE=InnoDB`;
