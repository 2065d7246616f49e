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

/** The outbox's tables, with the same columns as on MySQL. Every row is deleted soon, so vacuum must come often. */
export const POSTGRES_OUTBOX_SQL = [
  `CREATE TABLE IF NOT EXISTS oncemq_outbox (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  message_id text NOT NULL,
  exchange text NOT NULL,
  routing_key text NOT NULL,
  order_key bytea,
  options text NOT NULL,
  body bytea NOT NULL,
  due_at timestamptz NOT NULL DEFAULT statement_timestamp(),
  next_try_at timestamptz NOT NULL DEFAULT statement_timestamp(),
  tries integer NOT NULL DEFAULT 0,
  claim bigint NOT NULL DEFAULT 0,
  leased_until timestamptz NOT NULL DEFAULT '2000-01-01',
  held boolean NOT NULL DEFAULT false,
  failed boolean NOT NULL DEFAULT false,
  last_error text
) WITH (autovacuum_vacuum_scale_factor = 0.01)`,
  "CREATE INDEX IF NOT EXISTS oncemq_outbox_by_next_try ON oncemq_outbox (next_try_at, id)",
  "CREATE INDEX IF NOT EXISTS oncemq_outbox_by_order_key ON oncemq_outbox (order_key, id) WHERE order_key IS NOT NULL",
  "CREATE INDEX IF NOT EXISTS oncemq_outbox_by_due ON oncemq_outbox (failed, due_at)",
  "CREATE TABLE IF NOT EXISTS oncemq_outbox_locks (slot integer NOT NULL PRIMARY KEY)",
];
