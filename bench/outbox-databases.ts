/** Databases with the outbox's tables, and a quick way to give one a backlog. */
import { createPool } from "mysql2/promise";
import pg from "pg";
import { type ConnectOptions, fromPg, schemaSql } from "../consumer-kit/index.ts";
import { EXCHANGE, payment, QUEUE } from "./workbench.ts";

interface Client {
  query(sql: string): Promise<unknown>;
  release(): void;
}

export interface OutboxDatabase {
  /** Gives the database to `connect()`. */
  options: ConnectOptions;
  borrow(): Promise<Client>;
  /** Adds rows until it has `count`, a multiple of 1,000. With `mixed`, 10% are due later, and 1% are refused. */
  fillTo(count: number, mixed?: boolean): Promise<void>;
  end: () => Promise<void>;
}

const BODY = JSON.stringify(payment(crypto.randomUUID()));

const SQL = {
  mysql: { uuid: "UUID()", now: "UTC_TIMESTAMP(6)" },
  postgres: { uuid: "gen_random_uuid()", now: "now()" },
};

/** `n` counts the rows. */
function insert(rows: string, mixed: boolean, sql: { uuid: string; now: string }): string {
  const due = mixed ? `CASE WHEN n % 10 = 1 THEN ${sql.now} + INTERVAL '1' DAY ELSE ${sql.now} END` : sql.now;
  const exchange = mixed ? `CASE WHEN n % 100 = 0 THEN 'missing' ELSE '${EXCHANGE}' END` : `'${EXCHANGE}'`;
  return (
    "INSERT INTO oncemq_outbox (message_id, exchange, routing_key, options, body, due_at, next_try_at) " +
    `SELECT ${sql.uuid}, ${exchange}, '${QUEUE}', '{"contentType":"application/json"}', '${BODY}', ${due}, ${due} FROM ${rows}`
  );
}

/** Creates database `name` on the server at `serverUrl`. */
export async function createDatabase(serverUrl: string, name: string): Promise<OutboxDatabase> {
  const server = open(serverUrl);
  await server.query(`CREATE DATABASE ${name}`).finally(server.end);
  const { query, dialect, ...database } = open(Object.assign(new URL(serverUrl), { pathname: name }).href);
  for (const statement of schemaSql(dialect)) await query(statement);
  const thousand = Array.from({ length: 1000 }, (_, i) => `(${i})`).join();
  await query("CREATE TABLE thousand (n INT PRIMARY KEY)");
  await query(`INSERT INTO thousand VALUES ${thousand}`);
  return {
    ...database,
    async fillTo(count, mixed = false) {
      const [{ n } = {}] = await query("SELECT COUNT(*) AS n FROM oncemq_outbox");
      // In several transactions, so that the rows have many times and fit the servers' logs.
      for (let left = Math.round((count - Number(n)) / 1000); left > 0; left -= 20) {
        await query(
          insert(`thousand, (SELECT n AS k FROM thousand LIMIT ${Math.min(left, 20)}) AS times`, mixed, SQL[dialect]),
        );
      }
    },
  };
}

function open(url: string): Omit<OutboxDatabase, "fillTo"> & {
  dialect: "mysql" | "postgres";
  query: (sql: string) => Promise<Record<string, unknown>[]>;
} {
  if (url.startsWith("mysql")) {
    const pool = createPool({ uri: url });
    const query = async (sql: string): Promise<never> => (await pool.query(sql))[0] as never;
    return {
      dialect: "mysql",
      options: { mysql: pool },
      query,
      borrow: () => pool.getConnection(),
      end: () => pool.end(),
    };
  }
  const pool = new pg.Pool({ connectionString: url });
  const query = async (sql: string): Promise<never> => (await pool.query(sql)).rows as never;
  const options = { database: fromPg(pool) };
  return { dialect: "postgres", options, query, borrow: () => pool.connect(), end: () => pool.end() };
}
