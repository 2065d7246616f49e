import type { Database, Row } from "../core/database.ts";
import { derive, keepIsolation, unsupported } from "./orm-support.ts";

/** The parts of TypeORM that the kit uses, written out so that a service without it still compiles. */
interface DataSource<Tx> {
  readonly manager: Tx;
  readonly isInitialized: boolean;
}

interface Source extends DataSource<Manager> {
  options: {
    type: string;
    isolationLevel?: string;
    poolSize?: number;
    extra?: { max?: number; connectionLimit?: number };
  };
  transaction(work: (tx: Manager) => Promise<void>): Promise<unknown>;
  createEntityManager(runner: Runner): Manager;
}

interface Manager {
  queryRunner?: Runner;
}

interface Runner {
  isTransactionActive: boolean;
  manager: Manager;
  broadcaster: { constructor: new (runner: Runner) => Runner["broadcaster"] };
  query(sql: string, ...rest: unknown[]): Promise<{ records: Row[]; affected?: number | null }>;
  stream(sql: string, ...rest: unknown[]): Promise<unknown>;
}

const DEFAULT_POOL_SIZE = 10;

function runnerOf({ queryRunner }: Manager): Runner {
  if (queryRunner?.isTransactionActive) return queryRunner;
  throw new TypeError("tx must be the EntityManager of an open TypeORM transaction");
}

/** A TypeORM data source of type `mysql` or `postgres`. The handler's `tx` is an `EntityManager`. */
export function fromTypeOrm<Tx>(dataSource: DataSource<Tx>): Database<Tx> {
  const source = dataSource as unknown as Source;
  if (typeof source?.createEntityManager !== "function") return unsupported("fromTypeOrm() takes a DataSource");
  const { type, isolationLevel, poolSize, extra } = source.options;
  if (type !== "mysql" && type !== "postgres") {
    return unsupported(`TypeORM's ${type} driver is not supported. Use the type "mysql" or "postgres"`);
  }
  const level = type === "mysql" ? isolationLevel : undefined;
  const write = async (tx: Manager, sql: string): Promise<number> =>
    (await runnerOf(tx).query(sql, undefined, true)).affected ?? 0;

  const database: Database<Manager> = {
    dialect: type,
    poolSize: (extra?.max ?? extra?.connectionLimit ?? poolSize ?? DEFAULT_POOL_SIZE) || undefined,
    check() {
      if (!source.isInitialized) throw new Error("The TypeORM data source is not ready. Await its initialize() first");
    },
    transaction: (work) => source.transaction((tx) => keepIsolation(level, write.bind(null, tx), () => work(tx))),
    write,
    read: async (tx, sql) => (await runnerOf(tx).query(sql, undefined, true)).records,
    intercept(tx, send) {
      const real = runnerOf(tx);
      const runner = derive(real, {
        query: (sql: string, ...rest: unknown[]) => send(sql, () => real.query(sql, ...rest)),
        stream: (sql: string, ...rest: unknown[]) => send(sql, () => real.stream(sql, ...rest)),
        // The kit releases the connection, and reports a statement that comes too late.
        release: () => Promise.resolve(),
        isReleased: false,
        isTransactionActive: true,
      });
      // Entity subscribers get the runner and the manager from the broadcaster.
      runner.broadcaster = new real.broadcaster.constructor(runner);
      return (runner.manager = source.createEntityManager(runner));
    },
  };
  return database as Database<Tx>;
}
