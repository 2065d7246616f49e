import type { PoolConnection } from "./peers.ts";

export type DialectName = "mysql" | "postgres";
export type Row = Record<string, unknown>;

/** Passes one of the handler's statements through the kit, which calls `run` in its turn or refuses the statement. */
export type Send = <Result>(sql: string, run: () => Promise<Result>) => Promise<Result>;

/**
 * A database as a client library or an ORM presents it. `Tx` is that library's transaction object. The kit's
 * statements are complete text with no parameters, and every column that it reads is text.
 */
export interface Database<Tx = unknown> {
  readonly dialect: DialectName;
  /** Runs `work` in a transaction on one connection. Commits when it resolves, and rolls back when it rejects. */
  transaction(work: (tx: Tx) => Promise<void>): Promise<unknown>;
  /** Runs a statement, and returns how many rows it affected. */
  write(tx: Tx, sql: string): Promise<number>;
  /** Runs a statement, and returns its rows. */
  read(tx: Tx, sql: string): Promise<Row[]>;
  /**
   * Returns the `tx` that the handler gets, which must pass each statement through `send`. The kit can then refuse a
   * statement that comes after the transaction has ended, and sees the errors that a handler catches.
   */
  intercept?(tx: Tx, send: Send): Tx;
  /** How many connections the library's pool has. The kit then shares them fairly between consumers. */
  readonly poolSize?: number;
  /** Throws if the library, as it is configured, cannot work with the kit. `consume()` calls it. */
  check?(): void | Promise<void>;
}

/** The handler's `tx` on mysql2. The kit commits it, and it refuses statements once the handler has ended. */
export type Transaction = Pick<PoolConnection, "query" | "execute">;

/** The `tx` of a guard that names no database. `consume()` replaces it with the type that `connect()` was given. */
export interface KitTransaction extends Transaction {
  /** Marks the type. It has no value. */
  readonly "~kitDatabase"?: never;
}

/** A guard's context as the handler sees it, on a kit whose database has transactions of type `Tx`. */
export type WithTransaction<Context, Tx> = [Tx, Transaction] extends [Transaction, Tx]
  ? Context
  : Context extends { tx: infer Given }
    ? "~kitDatabase" extends keyof Given
      ? Omit<Context, "tx"> & { tx: Tx }
      : Context
    : Context;
