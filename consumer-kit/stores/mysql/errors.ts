import { byCode, type ErrorKind, isDisconnection, unwrap } from "../sql/errors.ts";

const PACKET_TOO_LARGE = 1153;

const KINDS = byCode({
  contention: [
    ...[1213, 1614, 3058], // a deadlock: on rows, as XA reports it afterwards, on named locks
    ...[3101, 1689], // a rollback by Group Replication, a lock wait that the server aborted
    ...[1412, 1615], // a table that was altered meanwhile
  ],
  "lock-timeout": [1205, 1613],
  outage: [
    ...[1040, 1203, 1226, 1129, 1135], // no more connections, queries or threads
    ...[1461, 1637, 3985], // no more prepared statements, transactions or metadata locks
    ...[1021, 3675, 3019], // a full disk or undo log
    ...[1053, 3032, 3168, 1047], // shutting down, offline, not available, a cluster node that is not ready
    ...[1836, 1874, 1881, 3989, 1036], // a read-only server, engine, schema or table
    ...[1016, 1023, 1024, 1026], // a file that cannot be opened, closed, read or written
    ...[1034, 1194, 1195, 1712, 1817, 1877, 3000], // a damaged table, index or file
  ],
  // A statement can also cause each of these by itself, for example by its size.
  interrupted: [
    ...[1317, 1927, 3169, 4031], // killed, or idle for too long
    ...[1154, 1156, 1157, 1158, 1159, 1160, 1161, 2006, 2013], // a network error, which a proxy may pass on
    ...[45009, 45013, 45019, 45026], // the same from the mariadb client, which Prisma uses
    ...[1290, 1792], // the read_only option, a read-only transaction
    ...[5, 1037, 1041, 3015], // no memory
    ...[3, 1004, 1114, 1878, 1030], // a full table or temporary file, an engine's error
    ...[1180, 1181, 1401, 1598, 3100, 3197], // a commit that the engine, the binary log or replication refused
  ],
  // Not allowed in an XA transaction, rolled back, too many locks (after which InnoDB rolls back).
  ended: [1399, 1402, 1206],
  // A temporary table, when the account may not set `xa_detach_on_prepare`.
  "needs-plain": [4091],
  duplicate: [1062],
  // Access denied; and "plugin is not loaded", which MySQL 8.4 answers at random to a user that does not exist.
  login: [1045, 1524],
  // No privilege (three ways), no such database (two ways), table or column.
  setup: [1044, 1142, 1143, 1046, 1049, 1146, 1054],
});

/** The server's error number. Prisma has it as text. */
export const errnoOf = (error: unknown): number =>
  unwrap(error)
    .map(({ errno, originalCode }) => Number(errno ?? originalCode))
    .find((errno) => errno > 0) ?? 0;

export function classify(error: unknown): ErrorKind | undefined {
  const errno = errnoOf(error);
  // The server also closes the connection, but the statement is at fault.
  if (errno === PACKET_TOO_LARGE) return undefined;
  return KINDS.get(errno) ?? (isDisconnection(error) ? "interrupted" : undefined);
}
