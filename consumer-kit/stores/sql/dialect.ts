import type { DialectName, Row, Send } from "../../core/database.ts";
import type { ErrorKind } from "./errors.ts";

/** Runs the kit's statements in one transaction. Every value in a statement must come from `literal`. */
export interface Sql {
  readonly dialect: Dialect;
  /** Returns how many rows the statement affected. */
  write(sql: string): Promise<number>;
  /** Select text only, under lower-case names of one word: libraries convert other types, and rename columns. */
  read(sql: string): Promise<Row[]>;
  literal(value: unknown): string;
}

/** A transaction that the kit began, and may end and begin again on the same connection. */
export interface KitSql extends Sql {
  restart(ending: "commit" | "rollback", changes?: Partial<BeginOptions>): Promise<void>;
}

/** A connection that the kit holds for one transaction. */
export interface Connection<Tx = unknown> {
  /** An ORM began a transaction on it, and will end one. */
  readonly ownedByOrm: boolean;
  /** The handler's statements do not pass through the kit. */
  readonly unobserved?: boolean;
  /** The kit's last transaction on it was rolled back. */
  rolledBack?: boolean;
  /** It has an open transaction in which nothing has run. */
  inTransaction: boolean;
  write(sql: string): Promise<number>;
  read(sql: string): Promise<Row[]>;
  /** Writes a date as the client library would, where that depends on its settings. */
  dateLiteral?(date: Date): string;
  /** Makes the handler's `tx`. */
  lend(send: Send): Tx;
  /** Session settings of the kit's that are in force, and the statement that must run before anyone else gets it. */
  settings?: { name: string; restore: string };
  /** Where to remember how the server lists this connection. It lasts as long as the socket. */
  readonly identity?: { condition?: string };
  /** What the server's last answer said. */
  readonly serverInTransaction?: () => boolean;
  /** Gives up a connection whose state is unknown. An ORM's cannot be closed, and so takes one of the other ways. */
  discard(ways: { rollBack: () => Promise<void>; disconnect: () => Promise<void> }): void;
}

/** A connection outside the pool. It does not keep the process alive. */
export interface SpareConnection {
  read(sql: string): Promise<Row[]>;
  close(): void;
}

/** Where connections come from: a client library's pool, or an ORM's transactions. */
export interface Driver<Tx = unknown> {
  readonly dialect: Dialect;
  /** How many connections there can be. */
  readonly size: number;
  /** Throws a `StoreError` when it gets no connection. */
  use<Result>(work: (connection: Connection<Tx>) => Promise<Result>): Promise<Result>;
  openSpare?(): SpareConnection;
  /** Runs statements in a transaction of the caller's. */
  within(tx: Tx): Pick<Connection, "write" | "read" | "dateLiteral">;
}

export interface BeginOptions {
  readCommitted?: boolean;
  /** A handler will run in it, so the server must refuse to commit it early. */
  forHandler?: boolean;
  /** A statement that waits this long for a lock fails. */
  lockWaitMs: number;
  /** The server ends the transaction when the client is silent for this long. */
  idleTimeoutMs: number;
  /** On MySQL, whether XA protects a handler's transaction. */
  xa?: boolean;
  /** Hears, once, of each feature that the server refuses. */
  onRefusal?: (what: string, cause: unknown) => void;
}

/** The features that a store's server has refused. */
export type Refused = Set<string>;

/** Begins and ends transactions on one connection. */
export interface TransactionControl {
  /** The server refuses to commit this transaction for anyone but the kit. */
  readonly enforced: boolean;
  begin(sql: Sql, options: BeginOptions): Promise<void>;
  /** With `chain`, another transaction follows on this connection, and may be opened in the same round trip. */
  commit(sql: Sql, chain: boolean): Promise<void>;
  rollback(sql: Sql): Promise<void>;
  /** Says false if the handler's last statement is known to have ended the transaction. */
  isOpen(sql: Sql): Promise<boolean>;
  /** Where it is not `enforced`: leaves a mark that ends with the transaction, and looks for that mark, once. */
  mark?(sql: Sql): Promise<void>;
  hasMark?(sql: Sql): Promise<boolean>;
  /** Ends the transaction from another connection. Says whether a statement was running, or undefined if it cannot. */
  stop(spare: SpareConnection): Promise<boolean | undefined>;
  /** Makes sure that no later statement on this connection commits, whoever sends it. */
  disconnect(sql: Sql): Promise<void>;
}

/** An inbox row's id and payload hash, in hex. */
export interface InboxKey {
  id: string;
  payloadHash: string | undefined;
}

/** The statements on an inbox table, whose name is given quoted. */
export interface InboxStatements {
  /** Inserts the keys that are new, in the order given. Returns the others' ids, each with its recorded hash. */
  record(sql: KitSql, table: string, keys: InboxKey[], seconds: number): Promise<Map<string, string | undefined>>;
  /** Deletes up to `limit` expired rows, and returns how many it found. */
  prune(sql: Sql, table: string, limit: number): Promise<number>;
  /** Inserts one row, or says false if it exists. */
  addIfNew(sql: Sql, table: string, id: string, seconds: number): Promise<boolean>;
  remove(sql: Sql, table: string, ids: string[]): Promise<void>;
}

/** All that differs between MySQL and PostgreSQL. */
export interface Dialect {
  readonly name: DialectName;
  /** The server's name in messages. */
  readonly title: string;
  /** Quotes a table or column name. A dot separates a database or schema from its table. */
  quote(name: string): string;
  literal(value: unknown): string;
  /** An expression's value as text. */
  asText(expression: string): string;
  /** The time now, for a column of the user's. */
  readonly now: string;
  /** What the server's code says about an error, wherever a library has wrapped it. */
  classify(error: unknown): ErrorKind | undefined;
  control(connection: Connection, refused: Refused): TransactionControl;
  readonly inbox: InboxStatements;
  /** Inserts a row. Says false, and leaves the transaction usable, if `isRival` accepts a duplicate key as the cause. */
  insertUnless(sql: Sql, insert: string, isRival: () => Promise<boolean>): Promise<boolean>;
  /** Takes a lock that outlasts commits, without waiting. Returns the statement that releases it, if it was free. */
  tryLock(sql: Sql, hexName: string): Promise<string | undefined>;
}
