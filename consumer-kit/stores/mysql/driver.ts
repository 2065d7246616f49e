import type { Socket } from "node:net";
import type { Row, Send, Transaction } from "../../core/database.ts";
import { StoreError } from "../../core/errors.ts";
import type { Pool, PoolConnection } from "../../core/peers.ts";
import { endsWithin } from "../../core/timing.ts";
import type { Connection, Driver, SpareConnection } from "../sql/dialect.ts";
import { snapshot } from "../sql/snapshot.ts";
import { mysql } from "./dialect.ts";

/** A connection goes back to its pool after this long in the kit's hands, so that the pool's other users get it. */
const MAX_HOLD_MS = 250;
/** How long a connection waits for the next message before it goes back. */
const LINGER_MS = 5;

/** Whatever the pool's own settings are. */
const AS_OBJECTS = { rowsAsArray: false, nestTables: false, typeCast: true };

const RELEASE_TIMEOUT_MS = 5000;
const SERVER_STATUS_IN_TRANS = 1;

/** mysql2's callback connection, as far as the kit uses it. */
interface CoreConnection {
  readonly stream: Socket;
  readonly serverStatus: number;
  query(statement: object | string, done: (error: Error | null, result: unknown) => void): void;
  on(event: "error", listener: () => void): unknown;
}

const identities = new WeakMap<CoreConnection, { condition?: string }>();

/** The promise wrapper would capture a stack for each statement, which takes a tenth of a message's time. */
function query<Result>(
  core: CoreConnection,
  statement: object | string,
  pick: (result: unknown) => Result,
): Promise<Result> {
  return new Promise((resolve, reject) =>
    core.query(statement, (error, result) => (error ? reject(error) : resolve(pick(result)))),
  );
}

const read = (core: CoreConnection, sql: string): Promise<Row[]> =>
  query(core, { sql, ...AS_OBJECTS }, (rows) => rows as Row[]);

/** Fails the statements in flight, and does not wait for the server as mysql2's `destroy()` does. */
function cut(core: CoreConnection): void {
  core.on("error", () => undefined);
  core.stream.destroy(new Error("The kit closed the connection"));
}

class MysqlConnection implements Connection<Transaction> {
  readonly ownedByOrm = false;
  readonly #borrowedAt = performance.now();
  readonly #connection: PoolConnection;
  readonly #core: CoreConnection;
  readonly identity: { condition?: string };
  settings: Connection["settings"];
  inTransaction = false;
  discarded = false;

  constructor(connection: PoolConnection) {
    this.#connection = connection;
    this.#core = connection.connection as unknown as CoreConnection;
    this.identity = identities.get(this.#core) ?? {};
    identities.set(this.#core, this.identity);
  }

  readonly serverInTransaction = (): boolean => (this.#core.serverStatus & SERVER_STATUS_IN_TRANS) !== 0;

  get overdue(): boolean {
    return performance.now() - this.#borrowedAt > MAX_HOLD_MS;
  }

  write(sql: string): Promise<number> {
    return query(this.#core, sql, (result) => (result as { affectedRows: number }).affectedRows);
  }

  read(sql: string): Promise<Row[]> {
    return read(this.#core, sql);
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
    cut(this.#core);
  }

  /** Returns the connection to the pool as the kit found it. */
  async release(): Promise<void> {
    let restored = false;
    const restore = async (): Promise<void> => {
      if (this.inTransaction) await this.write("ROLLBACK");
      if (this.settings) await this.write(this.settings.restore);
      restored = true;
    };
    await endsWithin(RELEASE_TIMEOUT_MS, restore());
    if (restored) this.#connection.release();
    else this.discard();
  }
}

/** Borrows connections from a `mysql2/promise` pool, and passes each from one message straight to the next. */
export class MysqlDriver implements Driver<Transaction> {
  readonly dialect = mysql;
  readonly size: number;
  readonly #pool: Pool;
  readonly #idle: MysqlConnection[] = [];
  #connectionClass: unknown;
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

  openSpare(): SpareConnection {
    const { connectionConfig } = (this.#pool.pool as unknown as { config: { connectionConfig: object } }).config;
    // The class of a pool's connections extends the plain one, which takes the pool's parsed settings.
    const Plain = Object.getPrototypeOf(this.#connectionClass) as new (options: object) => CoreConnection;
    const core = new Plain({ config: Object.assign(Object.create(connectionConfig) as object, { connectTimeout: 0 }) });
    core.on("error", () => undefined);
    core.stream.unref();
    return { read: (sql) => read(core, sql), close: () => cut(core) };
  }

  within(tx: Transaction): Pick<Connection, "write" | "read"> {
    return {
      write: async (sql) => ((await tx.query(sql))[0] as { affectedRows: number }).affectedRows,
      read: async (sql) => (await tx.query({ sql, ...AS_OBJECTS }))[0] as Row[],
    };
  }

  async #borrow(): Promise<MysqlConnection> {
    try {
      const connection = await this.#pool.getConnection();
      this.#connectionClass = connection.connection.constructor;
      return new MysqlConnection(connection);
    } catch (error) {
      throw new StoreError("mysql", error);
    }
  }

  #keep(connection: MysqlConnection): void {
    if (connection.discarded) return;
    if (connection.overdue) return void connection.release();
    this.#idle.push(connection);
    if (this.#linger) return;
    this.#linger = setTimeout(() => {
      this.#linger = undefined;
      for (const idle of this.#idle.splice(0)) void idle.release();
    }, LINGER_MS);
  }
}
