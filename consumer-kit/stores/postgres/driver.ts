import type { Socket } from "node:net";
import type { Send } from "../../core/database.ts";
import { StoreError } from "../../core/errors.ts";
import type { PgClient, PgDatabase, PgQueryable } from "../../core/pg.ts";
import type { Connection, Driver } from "../sql/dialect.ts";
import { snapshot } from "../sql/snapshot.ts";
import { postgres } from "./dialect.ts";

/** The statement in flight fails with the same error. Without a listener, the event would end the process. */
const ignore = (): void => undefined;

const destroySocket = (client: object): void =>
  void (client as { connection?: { stream?: Socket } }).connection?.stream?.destroy();

function lend(client: PgClient, send: Send): PgQueryable {
  const query = (...given: unknown[]): Promise<unknown> => {
    const [statement] = given as [string | { text?: string; submit?: unknown } | undefined];
    if (typeof given.at(-1) === "function" || (typeof statement === "object" && statement.submit)) {
      throw new TypeError("tx.query() returns a promise. It takes no callback, cursor or stream");
    }
    const args = given.map(snapshot) as [string];
    return send(typeof statement === "string" ? statement : String(statement?.text), () => client.query(...args));
  };
  return { query } as PgQueryable;
}

/** Borrows connections from a `pg` pool. */
export function pgDriver(database: PgDatabase): Driver<PgQueryable> {
  const pool = database.pgPool;
  const within = (tx: PgQueryable): Pick<Connection, "write" | "read"> => ({
    write: (sql) => database.write(tx, sql),
    read: (sql) => database.read(tx, sql),
  });
  return {
    dialect: postgres,
    size: (pool as { options?: { max?: number } }).options?.max ?? Infinity,
    within,
    async use(work) {
      const client = await pool.connect().catch((error: unknown) => Promise.reject(new StoreError("postgres", error)));
      client.on("error", ignore);
      let discarded = false;
      try {
        return await work({
          ...within(client),
          ownedByOrm: false,
          inTransaction: false,
          lend: (send) => lend(client, send),
          discard: () => ((discarded = true), destroySocket(client)),
        });
      } finally {
        if (!discarded) client.off("error", ignore);
        client.release(discarded);
      }
    },
  };
}
