import { byCode, type ErrorKind, isDisconnection, unwrap } from "../sql/errors.ts";

/** By SQLSTATE, or by its class, which is the first two characters. */
const KINDS = byCode({
  // A serialization failure, a deadlock.
  contention: ["40001", "40P01"],
  "lock-timeout": ["55P03"],
  // A connection failure, shutting down, crashed, idle for too long (two ways), read-only, out of memory.
  interrupted: ["08", "57P01", "57P02", "57P05", "25P03", "25006", "53200"],
  // Starting up, out of resources such as disk or connections, an I/O error, damaged data (two ways).
  outage: ["57P03", "53000", "53100", "53300", "58", "XX001", "XX002"],
  duplicate: ["23505"],
  login: ["28"],
  // No privilege, no such database, schema, table or column.
  setup: ["42501", "3D000", "3F000", "42P01", "42703"],
});

/** `pg` reports these with no code. Knex puts the statement in front. */
const CLOSED = /(^| - )(Connection terminated|Client (has encountered a connection error|was closed))/;

/** The server's SQLSTATE. Prisma's own codes, such as P2010, have the same shape, so the innermost one counts. */
export const sqlStateOf = (error: unknown): string =>
  unwrap(error)
    .map(({ code, originalCode }) => String(originalCode ?? code))
    .find((code) => /^(\d[0-9A-Z]|XX|P0)[0-9A-Z]{3}$/.test(code)) ?? "";

/** The cursor that guards a handler's transaction, and the text that it fails on at an early commit. */
export const CURSOR = "oncemq_transaction";
export const EARLY_COMMIT = "oncemq: a handler must not commit ";

export function classify(error: unknown): ErrorKind | undefined {
  const state = sqlStateOf(error);
  const says = (test: (message: string) => boolean): boolean =>
    unwrap(error).some(({ message }) => test(String(message)));
  if (state === "22P02" && says((message) => message.includes(EARLY_COMMIT))) return "ended";
  if (state === "34000" && says((message) => message.includes(CURSOR))) return "ended";
  // A protocol violation is how the server refuses a statement with the wrong number of parameters.
  if (state === "08P01") return undefined;
  if (state) return KINDS.get(state) ?? KINDS.get(state.slice(0, 2));
  return isDisconnection(error) || says((message) => CLOSED.test(message)) ? "interrupted" : undefined;
}
