import { byCode, type ErrorKind, isDisconnection, unwrap } from "../sql/errors.ts";

const PACKET_TOO_LARGE = 1153;

const KINDS = byCode({
  // A deadlock, a lock timeout.
  contention: [1213, 1205],
  // Too many connections, shutting down, read-only (three ways), killed, idle for too long, disk or table full.
  interrupted: [1040, 1053, 1290, 1792, 1836, 1927, 4031, 1021, 1114],
  duplicate: [1062],
  // Access denied; and "plugin is not loaded", which MySQL 8.4 answers at random to a user that does not exist.
  login: [1045, 1524],
  // No privilege (three ways), no such database (two ways), table or column.
  setup: [1044, 1142, 1143, 1046, 1049, 1146, 1054],
});

/** The server's error number. Prisma has it as text. */
const errnoOf = (error: unknown): number =>
  unwrap(error)
    .map(({ errno, originalCode }) => Number(errno ?? originalCode))
    .find((errno) => errno > 0) ?? 0;

export function classify(error: unknown): ErrorKind | undefined {
  const errno = errnoOf(error);
  // The server also closes the connection, but the statement is at fault.
  if (errno === PACKET_TOO_LARGE) return undefined;
  return KINDS.get(errno) ?? (isDisconnection(error) ? "interrupted" : undefined);
}
