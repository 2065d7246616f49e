import type { Database, Row } from "../core/database.ts";
import { describe } from "../core/errors.ts";
import { unsupported } from "./orm-support.ts";

/** The parts of Kysely that the kit uses, written out so that a service without it still compiles. */
interface Kysely<Tx> {
  transaction(): { execute(work: (tx: Tx) => Promise<void>): Promise<unknown> };
}

interface Query {
  sql: string;
}

interface Connection {
  executeQuery(query: Query): Promise<{ rows: Row[]; numAffectedRows?: bigint }>;
  streamQuery(query: Query, chunkSize: number): AsyncIterable<unknown>;
}

interface Provider {
  provideConnection<Result>(use: (connection: Connection) => Promise<Result>): Promise<Result>;
}

interface Executor extends Provider {
  adapter: { supportsReturning: boolean; supportsTransactionalDdl: boolean };
  withConnectionProvider(provider: Provider): Executor;
  withoutPlugins(): { stream: Connection["streamQuery"] };
}

interface Instance extends Kysely<Instance> {
  constructor: new (parts: Record<"config" | "driver" | "dialect" | "executor", object>) => Instance;
  isTransaction: boolean;
  introspection: { constructor: new (db: unknown) => unknown };
  getExecutor(): Executor;
}

/** Runs a query on the transaction's connection, where no plugin changes it. */
function execute(tx: Instance, query: Query): ReturnType<Connection["executeQuery"]> {
  if (!tx?.isTransaction) throw new TypeError("tx must be a Kysely transaction");
  return tx.getExecutor().provideConnection((connection) => connection.executeQuery(query));
}

const raw = (sql: string): Query & Record<string, unknown> => ({
  sql,
  parameters: [],
  query: { kind: "RawNode", sqlFragments: [sql], parameters: [] },
  queryId: { queryId: "oncemq" },
});

/** Kysely with `MysqlDialect` or `PostgresDialect`. The handler's `tx` is a `Transaction`. */
export function fromKysely<Tx>(kysely: Kysely<Tx>): Database<Tx> {
  const db = kysely as unknown as Instance;
  if (db?.isTransaction !== false) return unsupported("fromKysely() takes a Kysely instance that is not a transaction");
  const { adapter } = db.getExecutor();
  // Of Kysely's dialects, PostgreSQL alone has both of these, and MySQL alone has neither.
  if (adapter.supportsReturning !== adapter.supportsTransactionalDdl) {
    const name = adapter.constructor.name.replace(/Adapter$/, "");
    return unsupported(`Kysely's ${name} dialect is not supported. Use MysqlDialect or PostgresDialect`);
  }

  const database: Database<Instance> = {
    dialect: adapter.supportsReturning ? "postgres" : "mysql",
    // Kysely does not show its driver. One that sends each statement over HTTP says so when a transaction begins.
    async check() {
      try {
        await db.transaction().execute(() => Promise.resolve());
      } catch (cause) {
        if (!/transaction/i.test(describe(cause)) || !/support|implement/i.test(describe(cause))) return;
        throw new TypeError(`This Kysely driver has no interactive transactions: ${describe(cause)}`, { cause });
      }
    },
    transaction: (work) => db.transaction().execute(work),
    write: async (tx, sql) => Number((await execute(tx, raw(sql))).numAffectedRows ?? 0),
    read: async (tx, sql) => (await execute(tx, raw(sql))).rows,
    intercept(tx, send) {
      const connection: Connection = {
        executeQuery: (query) => send(query.sql, () => execute(tx, query)),
        async *streamQuery(query, chunkSize) {
          await send(query.sql, () => Promise.resolve());
          yield* tx.getExecutor().withoutPlugins().stream(query, chunkSize);
        },
      };
      return new tx.constructor({
        executor: db.getExecutor().withConnectionProvider({ provideConnection: (use) => use(connection) }),
        dialect: { createIntrospector: (on: unknown) => new tx.introspection.constructor(on) },
        // A transaction uses neither.
        config: {},
        driver: {},
      });
    },
  };
  return database as Database<Tx>;
}
