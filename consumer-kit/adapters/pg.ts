import type { Database } from "../core/database.ts";
import type { PgDatabase, PgPool } from "../core/pg.ts";

/** PostgreSQL through a `pg` pool. The handler's `tx` has the pool's `query` method. */
export function fromPg<Pool extends PgPool>(pool: Pool): Database<Pick<Pool, "query">> {
  if (typeof (pool as Partial<PgPool> | undefined)?.totalCount !== "number") {
    throw new TypeError("fromPg() takes a pool, such as new pg.Pool()");
  }
  const database: PgDatabase = {
    dialect: "postgres",
    pgPool: pool,
    async transaction(work) {
      const client = await pool.connect();
      try {
        await client.query("BEGIN");
        await work(client);
        // The SELECT fails if `work` caught an error, after which COMMIT would roll back and report success.
        await client.query("SELECT 1; COMMIT");
        client.release();
      } catch (error) {
        client.release(true);
        throw error;
      }
    },
    write: async (tx, sql) => (await tx.query(sql)).rowCount ?? 0,
    read: async (tx, sql) => (await tx.query(sql)).rows,
  };
  return database;
}
