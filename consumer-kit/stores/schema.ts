import type { DialectName } from "../core/database.ts";
import { INBOX_TABLE_SQL, OUTBOX_LOCKS_TABLE_SQL, OUTBOX_TABLE_SQL } from "./mysql/tables.ts";
import { POSTGRES_INBOX_SQL, POSTGRES_OUTBOX_SQL } from "./postgres/tables.ts";

/** The statements that create the kit's tables, for your migrations. Running them again changes nothing. */
export function schemaSql(dialect: DialectName): string[] {
  if (dialect === "mysql") return [INBOX_TABLE_SQL, OUTBOX_TABLE_SQL, OUTBOX_LOCKS_TABLE_SQL];
  if (dialect === "postgres") return [...POSTGRES_INBOX_SQL, ...POSTGRES_OUTBOX_SQL];
  throw new TypeError(`schemaSql() takes "mysql" or "postgres", but got ${JSON.stringify(dialect)}`);
}
