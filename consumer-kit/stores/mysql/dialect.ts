import type { Dialect } from "../sql/dialect.ts";
import { quoteWith } from "../sql/names.ts";
import { MysqlControl } from "./control.ts";
import { classify } from "./errors.ts";
import { inbox } from "./inbox.ts";

/** Text goes as hex, so neither the server's quoting mode nor a library's placeholders can change it. */
function literal(value: unknown): string {
  if (value === null) return "NULL";
  if (typeof value === "string") return `_utf8mb4 x'${Buffer.from(value).toString("hex")}'`;
  if (typeof value === "bigint" || typeof value === "boolean" || Number.isFinite(value)) return `${value as number}`;
  if (value instanceof Uint8Array) return `x'${Buffer.from(value).toString("hex")}'`;
  if (value instanceof Date) return `'${value.toISOString().replace("T", " ").slice(0, -1)}'`;
  if (typeof value === "object") return literal(JSON.stringify(value));
  throw new TypeError(`MySQL cannot store ${typeof value === "number" ? value : typeof value}. For NULL, pass null`);
}

export const mysql: Dialect = {
  name: "mysql",
  title: "MySQL",
  quote: (name) => quoteWith("`", name),
  literal,
  asText: (expression) => `CAST(${expression} AS CHAR)`,
  now: "UTC_TIMESTAMP(3)",
  classify,
  control: (connection, refused) => new MysqlControl(connection, refused),
  inbox,

  async insertUnless(sql, insert, isRival) {
    try {
      await sql.write(insert);
      return true;
    } catch (error) {
      if (classify(error) === "duplicate" && (await isRival())) return false;
      throw error;
    }
  },

  async tryLock(sql, hexName) {
    const name = `SHA2(CONCAT_WS('.', DATABASE(), '${hexName}'), 256)`;
    const [row] = await sql.read(`SELECT CAST(GET_LOCK(${name}, 0) AS CHAR) AS locked`);
    return row?.locked === "1" ? `DO RELEASE_LOCK(${name})` : undefined;
  },
};
