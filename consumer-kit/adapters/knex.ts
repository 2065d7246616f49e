import type { Database, DialectName, Send } from "../core/database.ts";
import { countOf, type DriverResult, interceptCallbacks, rowsOf, unsupported } from "./orm-support.ts";

/** The parts of Knex that the kit uses, written out so that a service without it still compiles. */
interface Knex<Tx> {
  transactionProvider(): () => Promise<Tx>;
}

interface Instance {
  client: { driverName: string; pool?: { max: number }; acquireConnection(): Promise<object> };
  isTransaction?: boolean;
  executionPromise: Promise<unknown>;
  transaction(work: (tx: Instance) => Promise<void>): Promise<unknown>;
  transaction(options: { connection: object }): Promise<Instance>;
  raw(sql: string): Promise<DriverResult>;
}

const DIALECTS: Partial<Record<string, DialectName>> = { mysql2: "mysql", pg: "postgres" };

function raw(tx: Instance, sql: string): Promise<DriverResult> {
  if (!tx?.isTransaction) throw new TypeError("tx must be a Knex transaction");
  return tx.raw(sql);
}

/** Knex with the client `mysql2` or `pg`. The handler's `tx` is a `Knex.Transaction`. */
export function fromKnex<Tx>(knex: Knex<Tx>): Database<Tx> {
  const db = knex as unknown as Instance;
  if (!db?.client?.driverName || db.isTransaction) {
    return unsupported("fromKnex() takes a Knex instance that is not a transaction");
  }
  const dialect = DIALECTS[db.client.driverName];
  if (!dialect) return unsupported(`Knex's ${db.client.driverName} client is not supported. Use "mysql2" or "pg"`);
  const lenders = new WeakMap<Instance, (send: Send) => Instance>();

  const database: Database<Instance> = {
    dialect,
    poolSize: db.client.pool?.max,
    transaction: (work) =>
      db.transaction(async (tx) => {
        // The handler gets a second transaction object on the same connection, so that its commit() or rollback()
        // cannot release the connection. Until it is lent it sends nothing, which drops its BEGIN.
        let send: Send = () => Promise.resolve([{}] as never);
        const connection = interceptCallbacks(await tx.client.acquireConnection(), (sql, run) => send(sql, run));
        const lent = await db.transaction({ connection });
        lent.executionPromise = tx.executionPromise;
        lenders.set(tx, (given) => ((send = given), lent));
        await work(tx);
      }),
    write: async (tx, sql) => countOf(await raw(tx, sql)),
    read: async (tx, sql) => rowsOf(await raw(tx, sql)),
    intercept: (tx, send) => lenders.get(tx)?.(send) ?? tx,
  };
  return database as Database<Tx>;
}
