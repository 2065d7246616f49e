import type { Database, Row } from "../core/database.ts";
import { derive, interceptCallbacks, keepIsolation, unsupported } from "./orm-support.ts";

/** The parts of Sequelize that the kit uses, written out so that a service without it still compiles. */
interface Sequelize<Tx> {
  getDialect(): string;
  transaction(): Promise<Tx>;
}

interface Instance {
  constructor: { _cls?: { set(name: string, value: unknown): void } };
  options: { isolationLevel?: string | null };
  connectionManager: { pool: { maxSize?: number; write?: { maxSize: number } } };
  transaction(work: (tx: Transaction) => Promise<void>): Promise<unknown>;
  query(sql: string, options: object): Promise<unknown>;
}

interface Transaction {
  connection: object;
}

/**
 * After a deadlock on MySQL, Sequelize sends ROLLBACK and marks the transaction as finished. An XA transaction refuses
 * that, and the kit still has to end it.
 */
const leftToTheKit = (tx: Transaction): Transaction =>
  derive(tx, {
    rollback: () => Promise.resolve(),
    get finished() {
      return undefined;
    },
    set finished(_ignored) {},
  });

/** Sequelize 6 with the dialect `mysql` or `postgres`. The handler passes `{ transaction: tx }` to each call. */
export function fromSequelize<Tx>(sequelize: Sequelize<Tx>): Database<Tx> {
  if (typeof sequelize?.getDialect !== "function") return unsupported("fromSequelize() takes a Sequelize instance");
  const dialect = sequelize.getDialect();
  if (dialect !== "mysql" && dialect !== "postgres") {
    return unsupported(`Sequelize's ${dialect} dialect is not supported. Use "mysql" or "postgres"`);
  }
  const db = sequelize as unknown as Instance;
  const level = dialect === "mysql" ? db.options.isolationLevel : undefined;
  const { pool } = db.connectionManager;

  async function query(transaction: Transaction, sql: string, type: string): Promise<unknown> {
    // Sequelize would run the statement outside any transaction.
    if (!transaction?.connection) throw new TypeError("tx must be a Sequelize transaction");
    return db.query(sql, { transaction, type, raw: true, retry: { max: 0 } });
  }
  const write = async (tx: Transaction, sql: string): Promise<number> =>
    Number(await query(tx, sql, "BULKUPDATE")) || 0;

  const database: Database<Transaction> = {
    dialect,
    poolSize: (pool.write ?? pool).maxSize,
    transaction: (work) =>
      db.transaction((tx) => keepIsolation(level, write.bind(null, tx), () => work(leftToTheKit(tx)))),
    write,
    read: (tx, sql) => query(tx, sql, "SELECT") as Promise<Row[]>,
    intercept(tx, send) {
      const lent = derive(tx, {
        connection: interceptCallbacks(tx.connection, send),
        // Sequelize's own would also release the connection.
        commit: () => send("COMMIT", () => write(tx, "COMMIT")),
        rollback: () => send("ROLLBACK", () => write(tx, "ROLLBACK")),
      });
      // With Sequelize.useCLS(), calls that name no transaction find it here.
      db.constructor._cls?.set("transaction", lent);
      return lent;
    },
  };
  return database as Database<Tx>;
}
