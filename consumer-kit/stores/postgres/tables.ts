/** The inbox table, with the same columns as on MySQL. */
export const POSTGRES_INBOX_SQL = [
  `CREATE TABLE IF NOT EXISTS oncemq_inbox (
  id bytea NOT NULL PRIMARY KEY,
  payload_hash bytea,
  processed_at timestamptz NOT NULL DEFAULT now(),
  expires_at timestamptz NOT NULL DEFAULT now() + interval '7 days'
)`,
  "CREATE INDEX IF NOT EXISTS oncemq_inbox_by_expiry ON oncemq_inbox (expires_at)",
];
