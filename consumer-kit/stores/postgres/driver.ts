import type { Socket } from "node:net";
import type { Send } from "../../core/database.ts";
import { StoreError } from "../../core/errors.ts";
import type { PgClient, PgDatabase, PgPool, PgQueryable } from "../../core/pg.ts";
import type { Connection, Driver, SpareConnection } from "../sql/dialect.ts";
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

/** A client with the pool's settings, made as the pool makes its own. */
function openSpare(pool: PgPool): SpareConnection {
  type Client = PgClient & { connect(): Promise<unknown>; unref?(): void };
  const { Client, options } = pool as unknown as { Client: new (options: unknown) => Client; options: unknown };
  const client = new Client(options);
  client.on("error", ignore);
  let last = client.connect();
  client.unref?.();
  return {
    // `pg` wants one query at a time.
    async read(sql) {
      const result = last.then(() => client.query(sql));
      last = result;
      return (await result).rows;
    },
    close: () => destroySocket(client),
  };
}

/** Borrows connections from a `pg` pool. */
export function pgDriver(database: PgDatabase): Driver<PgQueryable> {
  const pool = database.pgPool;
  const within = (tx: PgQueryable): Pick<Connection, "write" | "read"> => ({
    write: (sql) => database.write(tx, sql),
    // `pg` answers several statements with an array.
    read: async (sql) => [await tx.query(sql)].flat().at(-1)?.rows ?? [],
  });
  return {
    dialect: postgres,
    size: (pool as { options?: { max?: number } }).options?.max ?? Infinity,
    within,
    openSpare: () => openSpare(pool),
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
