import type { Row, Send, Transaction } from "../../core/database.ts";
import { StoreError } from "../../core/errors.ts";
import type { Pool, PoolConnection } from "../../core/peers.ts";
import type { Connection, Driver } from "../sql/dialect.ts";
import { snapshot } from "../sql/snapshot.ts";
import { mysql } from "./dialect.ts";

/** A connection goes back to its pool after this long in the kit's hands, so that the pool's other users get it. */
const MAX_HOLD_MS = 250;
/** How long a connection waits for the next message before it goes back. */
const LINGER_MS = 5;

/** Whatever the pool's own settings are. */
const AS_OBJECTS = { rowsAsArray: false, nestTables: false, typeCast: true };

type CallbackQuery = (statement: object | string, done: (error: Error | null, result: unknown) => void) => void;

class MysqlConnection implements Connection<Transaction> {
  readonly ownedByOrm = false;
  readonly #borrowedAt = performance.now();
  readonly #connection: PoolConnection;
  inTransaction = false;
  discarded = false;

  constructor(connection: PoolConnection) {
    this.#connection = connection;
  }

  get overdue(): boolean {
    return performance.now() - this.#borrowedAt > MAX_HOLD_MS;
  }

  write(sql: string): Promise<number> {
    return this.#query(sql, (result) => (result as { affectedRows: number }).affectedRows);
  }

  read(sql: string): Promise<Row[]> {
    return this.#query({ sql, ...AS_OBJECTS }, (rows) => rows as Row[]);
  }

  dateLiteral(date: Date): string {
    return this.#connection.escape(date);
  }

  lend(send: Send): Transaction {
    const guarded =
      (method: keyof Transaction) =>
      (...given: unknown[]): Promise<unknown> => {
        const args = given.map(snapshot);
        const sql = typeof args[0] === "string" ? args[0] : String((args[0] as { sql?: string } | undefined)?.sql);
        return send(sql, () => (this.#connection[method] as (...args: unknown[]) => Promise<unknown>)(...args));
      };
    return { query: guarded("query"), execute: guarded("execute") } as Transaction;
  }

  discard(): void {
    this.discarded = true;
    this.#connection.destroy();
  }

  async release(): Promise<void> {
    try {
      if (this.inTransaction) await this.write("ROLLBACK");
      this.#connection.release();
    } catch {
      this.discard();
    }
  }

  #query<Result>(statement: object | string, pick: (result: unknown) => Result): Promise<Result> {
    // The promise wrapper would capture a stack for each statement, which takes a tenth of a message's time.
    const core = this.#connection.connection as unknown as { query: CallbackQuery };
    return new Promise((resolve, reject) =>
      core.query(statement, (error, result) => (error ? reject(error) : resolve(pick(result)))),
    );
  }
}

/** Borrows connections from a `mysql2/promise` pool, and passes each from one message straight to the next. */
export class MysqlDriver implements Driver<Transaction> {
  readonly dialect = mysql;
  readonly size: number;
  readonly #pool: Pool;
  readonly #idle: MysqlConnection[] = [];
  #linger: NodeJS.Timeout | undefined;

  constructor(pool: Pool) {
    if ("promise" in pool) throw new TypeError("The pool must come from mysql2/promise. Pass pool.promise()");
    this.#pool = pool;
    this.size =
      (pool.pool as { config?: { connectionLimit?: number } } | undefined)?.config?.connectionLimit || Infinity;
  }

  async use<Result>(work: (connection: Connection<Transaction>) => Promise<Result>): Promise<Result> {
    const connection = this.#idle.pop() ?? (await this.#borrow());
    try {
      return await work(connection);
    } finally {
      this.#keep(connection);
    }
  }

  within(tx: Transaction): Pick<Connection, "write" | "read"> {
    return {
      write: async (sql) => ((await tx.query(sql))[0] as { affectedRows: number }).affectedRows,
      read: async (sql) => (await tx.query({ sql, ...AS_OBJECTS }))[0] as Row[],
    };
  }

  async #borrow(): Promise<MysqlConnection> {
    try {
      return new MysqlConnection(await this.#pool.getConnection());
    } catch (error) {
      throw new StoreError("mysql", error);
    }
  }

  #keep(connection: MysqlConnection): void {
    if (connection.discarded) return;
    if (connection.overdue) return void connection.release();
    this.#idle.push(connection);
    this.#linger ??= setTimeout(() => {
      this.#linger = undefined;
      for (const idle of this.#idle.splice(0)) void idle.release();
    }, LINGER_MS);
  }
}
