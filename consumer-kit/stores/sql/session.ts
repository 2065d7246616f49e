import type { Row } from "../../core/database.ts";
import type { BeginOptions, Connection, Dialect, KitSql, Sql, TransactionControl } from "./dialect.ts";
import { StatementTimeoutError } from "./errors.ts";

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
  readonly #control: TransactionControl;
  readonly #timeoutMs: number;
  #options!: BeginOptions;
  /** An error after which the transaction cannot be trusted, kept in case the handler catches or wraps it. */
  fatalError: unknown;
  /** A statement to run after the commit or the rollback. */
  cleanup: string | undefined;

  constructor(dialect: Dialect, connection: Connection<Tx>, timeoutMs: number) {
    this.dialect = dialect;
    this.connection = connection;
    this.#control = dialect.control(connection);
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
    const kind = this.dialect.classify(error);
    if (kind === "contention" || kind === "lock-timeout" || kind === "interrupted") this.fatalError ??= error;
  }

  begin(options: BeginOptions): Promise<void> {
    return this.#control.begin(this, (this.#options = options));
  }

  async restart(ending: "commit" | "rollback", changes?: { readCommitted: boolean }): Promise<void> {
    await (ending === "commit" ? this.#control.commit(this, true) : this.#control.rollback(this));
    await this.#control.begin(this, { ...this.#options, ...changes });
  }

  async commit(chain: boolean): Promise<void> {
    await this.#control.commit(this, chain && !this.cleanup);
    if (this.cleanup) await this.write(this.cleanup).catch(() => this.discard());
  }

  /** Never rejects: a connection that cannot roll back is discarded, and the server then rolls back by itself. */
  async rollback(): Promise<void> {
    await this.#undo(this).catch(() => this.discard());
  }

  discard(): void {
    this.connection.discard(() => this.#undo(plainSql(this.dialect, this.connection)));
  }

  async #undo(sql: Sql): Promise<void> {
    await this.#control.rollback(sql);
    if (this.cleanup) await sql.write(this.cleanup);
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
      const timer = setTimeout(() => failed(new StatementTimeoutError(`no answer in ${limit} ms`)), limit);
      statement.then((result) => (clearTimeout(timer), resolve(result)), failed);
    });
  }
}
