import type { Dialect } from "../sql/dialect.ts";
import { quoteWith } from "../sql/names.ts";
import { control } from "./control.ts";
import { classify } from "./errors.ts";
import { inbox } from "./inbox.ts";

/** A value as the server reads it from text, as `pg` would send it. */
function textOf(value: unknown): string {
  if (value === undefined || typeof value === "function" || typeof value === "symbol") {
    throw new TypeError(`PostgreSQL cannot store ${typeof value}. For NULL, pass null`);
  }
  if (value instanceof Uint8Array) return `\\x${Buffer.from(value).toString("hex")}`;
  if (value instanceof Date) return value.toISOString();
  if (Array.isArray(value)) return `{${value.map(arrayItem).join(",")}}`;
  return typeof value === "object" ? JSON.stringify(value) : `${value as string}`;
}

function arrayItem(item: unknown): string {
  if (item === null) return "NULL";
  return Array.isArray(item) ? textOf(item) : `"${textOf(item).replace(/["\\]/g, "\\$&")}"`;
}

/**
 * A constant with no type, so that it takes its column's. Quotes, backslashes and the characters of libraries'
 * placeholders go as escapes, which mean the same under every server setting.
 */
function literal(value: unknown): string {
  if (value === null) return "NULL";
  const escape = (character: string): string => `\\x${character.charCodeAt(0).toString(16).padStart(2, "0")}`;
  return `E'${textOf(value).replace(/['\\?$:\0]/g, escape)}'`;
}

export const postgres: Dialect = {
  name: "postgres",
  title: "PostgreSQL",
  quote: (name) => quoteWith('"', name),
  literal,
  asText: (expression) => `CAST(${expression} AS text)`,
  now: "clock_timestamp()",
  classify,
  control,
  inbox,

  async insertUnless(sql, insert, isRival) {
    await sql.write("SAVEPOINT oncemq_insert");
    try {
      await sql.write(insert);
      return true;
    } catch (error) {
      if (classify(error) !== "duplicate") throw error;
      await sql.write("ROLLBACK TO SAVEPOINT oncemq_insert");
      if (await isRival()) return false;
      throw error;
    }
  },

  async tryLock(sql, hexName) {
    const key = `'${BigInt.asIntN(64, BigInt(`0x${hexName.slice(0, 16)}`))}'::bigint`;
    const [row] = await sql.read(`SELECT CAST(pg_try_advisory_lock(${key}) AS text) AS locked`);
    return row?.locked === "true" ? `SELECT CAST(pg_advisory_unlock(${key}) AS text)` : undefined;
  },
};
