import type { Database, DialectName } from "../core/database.ts";
import { countOf, derive, type DriverResult, rowsOf, sqlOf, unsupported } from "./orm-support.ts";

/** The parts of Drizzle that the kit uses, written out so that a service without it still compiles. */
interface Drizzle<Tx> {
  transaction(work: (tx: Tx) => Promise<void>): Promise<unknown>;
}

interface Session<Client> extends Drizzle<unknown> {
  client: Client;
}

interface Pool {
  getConnection?(): Promise<Connection>;
  connect(): Promise<Connection>;
  totalCount?: number;
  options?: { max: number };
  pool?: { config: { connectionLimit: number } };
}

interface Connection extends Record<"query" | "execute", (...args: unknown[]) => Promise<unknown>> {
  on(event: "error", listener: () => void): unknown;
  off(event: "error", listener: () => void): unknown;
  release(): void;
}

interface Transaction {
  constructor: new (dialect: unknown, session: unknown, schema: unknown, depth: number, mode: unknown) => unknown;
  session: Session<Connection>;
  dialect: unknown;
  schema: unknown;
  mode: unknown;
  rollback?: unknown;
  execute(sql: string): Promise<DriverResult>;
}

const DIALECTS: Partial<Record<string, DialectName>> = { MySql2Session: "mysql", NodePgSession: "postgres" };

function checked(tx: Transaction): Transaction {
  // The database itself would run the statement outside any transaction.
  if (!tx?.rollback) throw new TypeError("tx must be a Drizzle transaction");
  return tx;
}

/** Drizzle's `execute` gives rows in the shape that a `mysql2` pool is set to, which may be arrays. */
const readMysql = (tx: Transaction, sql: string): Promise<DriverResult> =>
  tx.session.client.query({ sql, rowsAsArray: false, nestTables: false, typeCast: true }) as Promise<DriverResult>;

/** Drizzle on a `mysql2` or `pg` pool. The handler's `tx` is what `db.transaction()` gives. */
export function fromDrizzle<Tx>(db: Drizzle<Tx>): Database<Tx> {
  const session = (db as { session?: Session<Pool> } | undefined)?.session;
  if (!session) return unsupported("fromDrizzle() takes the database that drizzle() returns");
  const kind = String(Reflect.get(session.constructor, Symbol.for("drizzle:entityKind")));
  const dialect = DIALECTS[kind];
  if (!dialect) {
    const driver = kind.replace(/Session$/, "");
    return unsupported(
      `Drizzle's ${driver} driver is not supported. Use drizzle-orm/mysql2 or drizzle-orm/node-postgres`,
    );
  }
  const pool = session.client;
  if (!pool.getConnection && pool.totalCount === undefined) {
    return unsupported("Drizzle on a single connection is not supported, because handlers would share it. Use a pool");
  }

  const database: Database<Transaction> = {
    dialect,
    poolSize: (pool.options?.max ?? pool.pool?.config.connectionLimit) || undefined,
    // Drizzle would never release a connection whose BEGIN fails, and `pg` ends the process when a borrowed
    // connection with no listener is lost. So the adapter borrows the connection.
    async transaction(work) {
      const client = await (pool.getConnection?.() ?? pool.connect());
      const ignore = (): void => undefined;
      if (dialect === "postgres") client.on("error", ignore);
      try {
        await derive(session, { client }).transaction((tx) => work(tx as Transaction));
      } finally {
        if (dialect === "postgres") client.off("error", ignore);
        client.release();
      }
    },
    write: async (tx, sql) => countOf(await checked(tx).execute(sql)),
    read: async (tx, sql) =>
      rowsOf(await (dialect === "mysql" ? readMysql(checked(tx), sql) : checked(tx).execute(sql))),
    intercept(tx, send) {
      const real = tx.session.client;
      const client = derive(real, {
        query: (...args: unknown[]) => send(sqlOf(args[0]), () => real.query(...args)),
        execute: (...args: unknown[]) => send(sqlOf(args[0]), () => real.execute(...args)),
      });
      return new tx.constructor(tx.dialect, derive(tx.session, { client }), tx.schema, 0, tx.mode) as Transaction;
    },
  };
  return database as Database<Tx>;
}
