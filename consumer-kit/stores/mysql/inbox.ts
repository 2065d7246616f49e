import type { InboxStatements, Sql } from "../sql/dialect.ts";
import { classify } from "./errors.ts";

// Every id and hash here is hex of the kit's own making.
const idList = (ids: string[]): string => ids.map((id) => `x'${id}'`).join(",");

/** Without the hint, MySQL scans a small table, and waits for the rows of running handlers. */
const deleteByIds = (table: string, ids: string[]): string =>
  `DELETE ${table} FROM ${table} FORCE INDEX (PRIMARY) WHERE id IN (${idList(ids)})`;

export const inbox: InboxStatements = {
  async record(sql, table, keys, seconds) {
    // UTC_TIMESTAMP() drops the fraction, which the extra second makes up for.
    const expiry = `UTC_TIMESTAMP() + INTERVAL ${seconds + 1} SECOND`;
    const recorded = new Map<string, string | undefined>();
    for (let rounds = 0, rest = keys; rest.length > 0; rounds++) {
      try {
        const values = rest.map(({ id, payloadHash: hash }) => `(x'${id}',${hash ? `x'${hash}'` : "NULL"},${expiry})`);
        await sql.write(`INSERT INTO ${table} (id, payload_hash, expires_at) VALUES ${values.join(",")}`);
        break;
      } catch (error) {
        if (classify(error) !== "duplicate" || rounds > keys.length) throw error;
      }
      const [only] = rest;
      if (only && rest.length === 1 && !only.payloadHash) return recorded.set(only.id, undefined);
      // A new transaction on each side of the read: it must see the latest commits, and not age the handler's snapshot.
      // Under READ UNCOMMITTED it would also see rows that may yet be rolled back.
      await sql.restart("rollback", { readCommitted: true, forHandler: false });
      const ids = idList(rest.map(({ id }) => id));
      const found = await sql.read(
        `SELECT LOWER(HEX(id)) AS id, LOWER(HEX(payload_hash)) AS hash FROM ${table} WHERE id IN (${ids})`,
      );
      for (const { id, hash } of found) recorded.set(id as string, (hash as string | null) ?? undefined);
      rest = rest.filter(({ id }) => !recorded.has(id));
      if (rest.length > 0) await sql.restart("rollback");
    }
    return recorded;
  },

  /** Deletes by primary key, since a range delete would lock gaps that new keys need. */
  async prune(sql, table, limit) {
    const expired = "expires_at < UTC_TIMESTAMP()";
    const rows = await sql.read(
      `SELECT HEX(id) AS id FROM ${table} WHERE ${expired} ORDER BY expires_at LIMIT ${limit}`,
    );
    const ids = rows.map(({ id }) => id as string);
    if (ids.length > 0) await sql.write(`${deleteByIds(table, ids)} AND ${expired}`);
    return rows.length;
  },

  async addIfNew(sql, table, id, seconds) {
    const values = `(x'${id}', UTC_TIMESTAMP() + INTERVAL ${seconds} SECOND)`;
    return (await sql.write(`INSERT IGNORE INTO ${table} (id, expires_at) VALUES ${values}`)) > 0;
  },

  async remove(sql, table, ids) {
    await sql.write(deleteByIds(table, ids));
  },
};

export interface InboxRow {
  database: string;
  processedAt: string;
  expiresAt: string;
  payloadHash: string | null;
}

/** The current database if it has the table or, when none is selected, every database that has it. */
export async function databasesWith(sql: Sql, table: string): Promise<string[]> {
  const rows = await sql.read(
    "SELECT table_schema AS name FROM information_schema.tables " +
      `WHERE table_name = ${sql.literal(table)} AND table_schema = COALESCE(DATABASE(), table_schema)`,
  );
  return rows.map(({ name }) => name as string);
}

export async function readInboxRow(sql: Sql, database: string, table: string, id: string): Promise<InboxRow[]> {
  const iso = (column: string): string => `DATE_FORMAT(${column}, '%Y-%m-%dT%TZ')`;
  const rows = await sql.read(
    `SELECT ${iso("processed_at")} AS processedAt, ${iso("expires_at")} AS expiresAt, ` +
      `LOWER(HEX(payload_hash)) AS payloadHash FROM ${sql.dialect.quote(`${database}.${table}`)} WHERE id = x'${id}'`,
  );
  return rows.map((row) => ({ database, ...row }) as InboxRow);
}

export async function deleteInboxRow(sql: Sql, database: string, table: string, id: string): Promise<void> {
  await sql.write(`DELETE FROM ${sql.dialect.quote(`${database}.${table}`)} WHERE id = x'${id}'`);
}

/** Shows that an account may write to its inbox. Run it in a transaction, and roll back. */
export const TRIAL_INSERT_SQL = "INSERT INTO oncemq_inbox (id) VALUES (RANDOM_BYTES(32))";
