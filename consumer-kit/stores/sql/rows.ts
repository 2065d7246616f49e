import type { Row } from "../../core/database.ts";
import { UnusableError } from "../../core/errors.ts";
import type { Dialect, Sql } from "./dialect.ts";

/**
 * A table of the user's in which a guard keeps its record: a unique key column, and a state column that holds a version
 * or a finishing time. These statements are standard SQL, so both dialects share them.
 */
export class RecordTable {
  /** The quoted names. */
  readonly table: string;
  readonly keyColumn: string;
  readonly #state: string;
  readonly #names: { key: string; state: string };

  constructor(dialect: Dialect, table: string, key: string, state: string) {
    this.table = dialect.quote(table);
    this.keyColumn = dialect.quote(key);
    this.#state = dialect.quote(state);
    this.#names = { key, state };
  }

  /** The row that the key column takes for `key`, as text. Its own key may differ, by collation or conversion. */
  async find(sql: Sql, key: string, lock = false): Promise<{ id: string; state: string | null } | undefined> {
    const columns = `${sql.dialect.asText(this.keyColumn)} AS id, ${sql.dialect.asText(this.#state)} AS state`;
    const rows = await sql.read(
      `SELECT ${columns} FROM ${this.table} ${this.#where(sql, key)}${lock ? " FOR SHARE" : ""}`,
    );
    return rows[0] as { id: string; state: string | null } | undefined;
  }

  /**
   * Inserts a row, or says false if another transaction has just inserted it. Refuses a key that its column turns
   * into another, as an integer column does with "007".
   */
  async insert(sql: Sql, key: string, state: string | null, others: Row | undefined): Promise<boolean> {
    const row = { ...others, [this.#names.state]: state, [this.#names.key]: key };
    const columns = Object.keys(row).map((name) => sql.dialect.quote(name));
    const values = Object.values(row).map((value) => sql.literal(value));
    const insert = `INSERT INTO ${this.table} (${columns.join(", ")}) VALUES (${values.join(", ")})`;
    // The clash may be in another unique column, which no wait would cure.
    const isRival = async (): Promise<boolean> => (await this.find(sql, key, true)) !== undefined;
    if (!(await sql.dialect.insertUnless(sql, insert, isRival))) return false;
    if ((await this.find(sql, key))?.id === key) return true;
    throw new UnusableError("conflict", `Column ${this.keyColumn} does not store ${JSON.stringify(key)} as it is`);
  }

  /** Says whether the row was still at version `from`. */
  async advance(sql: Sql, key: string, from: bigint, to: bigint): Promise<boolean> {
    return (await this.#set(sql, key, String(to), ` AND COALESCE(${this.#state}, 0) = ${from}`)) > 0;
  }

  setState(sql: Sql, key: string, state: bigint | null): Promise<number> {
    return this.#set(sql, key, sql.literal(state), "");
  }

  /** Returns how many unfinished rows it marked. */
  finish(sql: Sql, key: string): Promise<number> {
    return this.#set(sql, key, sql.dialect.now, ` AND ${this.#state} IS NULL`);
  }

  #set(sql: Sql, key: string, value: string, condition: string): Promise<number> {
    return sql.write(`UPDATE ${this.table} SET ${this.#state} = ${value} ${this.#where(sql, key)}${condition}`);
  }

  #where(sql: Sql, key: string): string {
    return `WHERE ${this.keyColumn} = ${sql.literal(key)}`;
  }
}

/** Throws the server's error unless the table has these columns. */
export async function requireColumns(sql: Sql, table: string, columns: string[]): Promise<void> {
  const names = columns.map((name) => sql.dialect.quote(name));
  await sql.read(`SELECT ${names.join(", ")} FROM ${sql.dialect.quote(table)} LIMIT 0`);
}
