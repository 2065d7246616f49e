import { describe } from "../../core/errors.ts";

/**
 * - `contention`: a deadlock or a serialization failure. Another try may succeed at once.
 * - `lock-timeout`: another transaction holds a lock for long.
 * - `outage`: a fault of the server, which no message can have caused.
 * - `interrupted`: the connection is lost or cannot write. It is an outage, unless one handler causes it every time.
 * - `ended`: the handler tried to end the transaction, or the server rolled it back.
 * - `needs-plain`: the statement works only outside XA.
 * - `duplicate`: a unique index refused a row.
 * - `login`, `setup`: a wrong password; a missing privilege, database, table or column.
 */
export type ErrorKind =
  "contention" | "lock-timeout" | "outage" | "interrupted" | "ended" | "needs-plain" | "duplicate" | "login" | "setup";

export const isServerFault = (kind: ErrorKind | undefined): boolean => kind === "outage" || kind === "interrupted";

/** The transaction ended, or would have, before the kit's own commit. */
export class TransactionEndedError extends Error {
  override readonly name = "TransactionEndedError";

  /** `statements` are the handler's that may have ended it. */
  constructor(statements: string[], cause?: unknown) {
    const named = statements.map((sql) => JSON.stringify(sql.slice(0, 200))).join(" or ");
    super(
      `${named ? `The statement ${named}` : "A statement"} ended the message's transaction, or would have. ` +
        `Only the kit may commit or roll it back${cause ? ` (${describe(cause)})` : ""}`,
      { cause },
    );
  }
}

/** One of the kit's statements got no answer in time. */
export class StatementTimeoutError extends Error {
  override readonly name = "StatementTimeoutError";
}

/** A rollback failed, and the library gave no reason that the kit knows. */
export class ConnectionLostError extends Error {
  override readonly name = "ConnectionLostError";

  constructor(cause: unknown) {
    super(`The connection is lost: ${describe(cause)}`, { cause });
  }
}

/** The properties under which Drizzle, Sequelize, TypeORM and Prisma keep the driver's error. */
const WRAPPERS = ["cause", "parent", "driverError", "meta", "driverAdapterError"];

/** An error and all that it wraps, the innermost first. */
export function unwrap(error: unknown): Record<string, unknown>[] {
  const found = new Set<Record<string, unknown>>();
  const visit = (value: unknown): void => {
    if (typeof value !== "object" || value === null || found.has(value as never) || found.size > 20) return;
    found.add(value as never);
    for (const name of WRAPPERS) visit((value as Record<string, unknown>)[name]);
  };
  visit(error);
  return [...found].reverse();
}

/** The statement that failed, where a library has put it on the error. */
export const statementOf = (error: unknown): string | undefined =>
  unwrap(error)
    .flatMap(({ sql, query }) => [sql, query])
    .find((text) => typeof text === "string");

/** Turns lists of codes by kind into the kind of each code. */
export const byCode = <Code>(kinds: Partial<Record<ErrorKind, Code[]>>): Map<Code, ErrorKind> =>
  new Map(Object.entries(kinds).flatMap(([kind, codes]) => codes.map((code) => [code, kind as ErrorKind] as const)));

const NETWORK_CODES = /^(ECONN(RESET|REFUSED|ABORTED)|EPIPE|ETIMEDOUT|E(HOST|NET)(UNREACH|DOWN))$/;
/** An error's `name`, or its `kind` from one of Prisma's driver adapters. TypeORM releases a connection that breaks. */
const LOST =
  /^(ConnectionLostError|StatementTimeoutError|QueryRunnerAlreadyReleasedError|ConnectionClosed|SocketTimeout|DatabaseNotReachable)$/;

/** Whether the client, and not the server, reports that the connection failed. */
export const isDisconnection = (error: unknown): boolean =>
  unwrap(error).some(
    ({ fatal, code, kind, name }) =>
      fatal === true || NETWORK_CODES.test(String(code)) || LOST.test(String(kind ?? name)),
  );
