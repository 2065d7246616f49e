import { createPool } from "mysql2/promise";
import pg from "pg";
import { afterAll, onTestFinished } from "vitest";
import { fromPg, schemaSql } from "../../../../consumer-kit/index.ts";
import { sharedPostgres } from "../../../support/postgres.ts";
import type { openStack } from "./stack.ts";

/** The stack's MySQL database and a PostgreSQL one like it, behind one interface. Call it at the top level. */
export async function bothDatabases({ mysql, vhost, rows }: Awaited<ReturnType<typeof openStack>>) {
  const server = await sharedPostgres();
  await server.run([`CREATE DATABASE "${vhost}"`]);
  await server.run([...schemaSql("postgres"), "CREATE TABLE effects (n serial, queue text, id text)"], vhost);
  const observer = new pg.Pool({ connectionString: server.url(vhost) }).on("error", () => {});
  afterAll(async () => {
    await observer.end();
    await server.run([`DROP DATABASE "${vhost}" WITH (FORCE)`]);
  });

  const described = (name: string, url: string, rows: (sql: string) => Promise<any[]>, open: Open) => ({
    name,
    url,
    rows,
    /** A pool of the user's that ends with the test, and the options that give it to `connect()`. */
    open: (size = 16, through = url) => open(size, through),
    effect: (tx: any, queue: string, id: unknown) =>
      tx.query(`INSERT INTO effects (queue, id) VALUES ('${queue}', '${id}')`),
    effects: async (queue: string) =>
      (await rows(`SELECT id FROM effects WHERE queue = '${queue}' ORDER BY id`)).map(({ id }) => id),
  });
  return [
    described("MySQL", mysql.url(vhost), rows, (connectionLimit, uri) => {
      const pool = createPool({ uri, connectionLimit });
      onTestFinished(() => void pool.end().catch(() => {}));
      return { pool, options: { mysql: pool }, borrow: () => pool.getConnection() };
    }),
    described(
      "PostgreSQL",
      server.url(vhost),
      async (sql) => (await observer.query(sql)).rows,
      (max, connectionString) => {
        const pool = new pg.Pool({ connectionString, max }).on("error", () => {});
        onTestFinished(() => void pool.end());
        return { pool, options: { database: fromPg(pool) }, borrow: () => pool.connect() };
      },
    ),
  ] as const;
}

type Open = (size: number, url: string) => { pool: any; options: object; borrow: () => Promise<any> };
