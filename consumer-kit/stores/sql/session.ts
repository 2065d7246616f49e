import type { Row } from "../../core/database.ts";
import { StoreError } from "../../core/errors.ts";
import type { BeginOptions, Connection, Dialect, KitSql, Sql, TransactionControl } from "./dialect.ts";
import { ConnectionLostError, type ErrorKind, isServerFault, StatementTimeoutError } from "./errors.ts";

const FATAL = new Set<ErrorKind | undefined>(["contention", "lock-timeout", "outage", "interrupted", "needs-plain"]);

/** Statements on a connection, with no time limit. */
export function plainSql(dialect: Dialect, connection: Pick<Connection, "write" | "read" | "dateLiteral">): Sql {
  return {
    dialect,
    write: (sql) => connection.write(sql),
    read: (sql) => connection.read(sql),
    literal: (value) => (value instanceof Date && connection.dateLiteral?.(value)) || dialect.literal(value),
  };
}

/** One transaction on one connection. Each of the kit's statements in it has a time limit. */
export class Session<Tx = unknown> implements KitSql {
  readonly dialect: Dialect;
  readonly connection: Connection<Tx>;
  readonly control: TransactionControl;
  readonly #timeoutMs: number;
  #discarded = false;
  options!: BeginOptions;
  /** An error after which the transaction cannot be trusted, kept in case the handler catches or wraps it. */
  fatalError: unknown;
  /** Such an error that the rollback met. */
  rollbackError: unknown;
  /** A statement to run after the commit or the rollback. */
  cleanup: string | undefined;

  constructor(dialect: Dialect, connection: Connection<Tx>, control: TransactionControl, timeoutMs: number) {
    this.dialect = dialect;
    this.connection = connection;
    this.control = control;
    this.#timeoutMs = timeoutMs;
  }

  write(sql: string): Promise<number> {
    return this.#timed(this.connection.write(sql));
  }

  read(sql: string): Promise<Row[]> {
    return this.#timed(this.connection.read(sql));
  }

  literal(value: unknown): string {
    return plainSql(this.dialect, this.connection).literal(value);
  }

  /** Remembers a statement's error if it is fatal to the transaction. */
  noteError(error: unknown): void {
    if (FATAL.has(this.dialect.classify(error))) this.fatalError ??= error;
  }

  async begin(options: BeginOptions): Promise<void> {
    this.connection.rolledBack = false;
    try {
      await this.control.begin(this, (this.options = options));
    } catch (error) {
      this.discard();
      throw new StoreError(this.dialect.name, error);
    }
  }

  async restart(ending: "commit" | "rollback", changes?: Partial<BeginOptions>): Promise<void> {
    await (ending === "commit" ? this.control.commit(this, true) : this.control.rollback(this));
    await this.control.begin(this, { ...this.options, ...changes });
  }

  async commit(chain: boolean): Promise<void> {
    await this.control.commit(this, chain && !this.cleanup);
    if (this.cleanup || this.connection.ownedByOrm) await this.#tidy(this).catch(() => this.discard());
  }

  /** Never rejects: a connection that cannot roll back is discarded, and the server then rolls back by itself. */
  async rollback(): Promise<void> {
    if (this.#discarded) return;
    const before = this.fatalError;
    this.fatalError = undefined;
    this.connection.rolledBack = true;
    await this.#undo(this).catch((cause: unknown) => {
      // Each library has its own words for a lost connection, and nothing else keeps a rollback from working.
      if (this.connection.ownedByOrm) this.noteError(new ConnectionLostError(cause));
      this.discard();
    });
    // An earlier error is the cause of whatever the rollback met, unless it only says that the transaction had ended.
    if (!FATAL.has(this.dialect.classify(before))) this.rollbackError = this.fatalError;
    this.fatalError = before ?? this.fatalError;
  }

  /** Rolls back, or discards the connection if the server is at fault. */
  async abort(): Promise<void> {
    if (isServerFault(this.dialect.classify(this.fatalError))) this.discard();
    else await this.rollback();
  }

  discard(): void {
    if (this.#discarded) return;
    this.#discarded = true;
    const sql = plainSql(this.dialect, this.connection);
    this.connection.discard({ rollBack: () => this.#undo(sql), disconnect: () => this.control.disconnect(sql) });
  }

  async #undo(sql: Sql): Promise<void> {
    await this.control.rollback(sql);
    await this.#tidy(sql);
  }

  async #tidy(sql: Sql): Promise<void> {
    if (this.cleanup) await sql.write(this.cleanup);
    const { ownedByOrm, settings } = this.connection;
    if (ownedByOrm && settings) await sql.write(settings.restore);
  }

  #timed<Result>(statement: Promise<Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      const failed = (error: Error): void => {
        clearTimeout(timer);
        this.noteError(error);
        reject(error);
      };
      // mysql2's own timer outlives a connection that breaks, and would keep the process alive after `close()`.
      const limit = this.#timeoutMs;
      const timer = setTimeout(() => failed(new StatementTimeoutError(`no answer in ${limit} ms`)), limit).unref();
      statement.then((result) => (clearTimeout(timer), resolve(result)), failed);
    });
  }
}
