import type { Connection, Sql, TransactionControl } from "../sql/dialect.ts";
import { CURSOR, classify, EARLY_COMMIT, sqlStateOf } from "./errors.ts";

/** A commit evaluates a holdable cursor. This one then fails, so the transaction commits only after the kit closes it. */
const DECLARE = `DECLARE ${CURSOR} CURSOR WITH HOLD FOR SELECT ('${EARLY_COMMIT}' || random())::int`;
const NO_TRANSACTION = "25P01";
const ABORTED = "25P02";

/** Every setting is local to the transaction, so the pool's other users never see one. */
export function control(connection: Connection): TransactionControl {
  const { ownedByOrm } = connection;
  // An ORM must find a transaction to end.
  const chain = ownedByOrm ? " AND CHAIN" : "";
  let declared = false;
  /** A condition that finds this transaction in `pg_stat_activity`. */
  let identity: string | undefined;

  /** `pg` takes several statements in one round trip. Not every ORM does. */
  async function send(sql: Sql, ...statements: (string | false | undefined)[]): Promise<void> {
    const given = statements.filter(Boolean) as string[];
    for (const text of ownedByOrm ? given : [given.join("; ")]) await sql.write(text);
  }

  return {
    enforced: true,

    async begin(sql, { readCommitted, forHandler, lockWaitMs, idleTimeoutMs }) {
      const open = connection.inTransaction;
      connection.inTransaction = false;
      declared = forHandler === true;
      const first = [
        !open && "BEGIN",
        readCommitted && "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
        declared && DECLARE,
      ];
      const settings =
        `SELECT set_config('lock_timeout', '${lockWaitMs}', true) AS locks, ` +
        `set_config('idle_in_transaction_session_timeout', '${idleTimeoutMs}', true) AS idle, ` +
        "CAST(pg_backend_pid() AS text) AS pid, CAST(extract(epoch FROM now()) AS text) AS began";
      if (ownedByOrm) return send(sql, ...first, settings);
      const [row] = await sql.read([...first, settings].filter(Boolean).join("; "));
      identity = `pid = ${sql.literal(row?.pid)} AND extract(epoch FROM xact_start) = ${sql.literal(row?.began)}`;
    },

    async commit(sql) {
      try {
        // After a caught error, COMMIT alone would roll back and report success. Any other statement fails.
        await send(sql, declared ? `CLOSE ${CURSOR}` : "SELECT 1", `COMMIT${chain}`);
        connection.inTransaction = ownedByOrm;
      } catch (cause) {
        if (sqlStateOf(cause) !== ABORTED) throw cause;
        throw new Error("The handler caught an error that had aborted its transaction. Use a savepoint", { cause });
      }
    },

    async rollback(sql) {
      if (!ownedByOrm) return void (await sql.write("ROLLBACK"));
      // What the handler still sends then joins a transaction that the ORM rolls back.
      await sql.write("ROLLBACK AND CHAIN").catch((error: Error) => {
        return sqlStateOf(error) === NO_TRANSACTION ? sql.write("BEGIN") : Promise.reject(error);
      });
      connection.inTransaction = true;
    },

    async stop(spare) {
      if (!identity) return undefined;
      const [row] = await spare.read(`SELECT state, pg_terminate_backend(pid) FROM pg_stat_activity WHERE ${identity}`);
      return row?.state === "active";
    },

    // The ORM's own rollback follows, and the cursor stops any commit before it.
    disconnect: () => Promise.resolve(),

    isOpen: (sql) =>
      sql.write(`MOVE 0 IN ${CURSOR}`).then(
        () => true,
        (error: unknown) => classify(error) !== "ended",
      ),
  };
}
