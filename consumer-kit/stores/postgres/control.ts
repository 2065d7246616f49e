import type { Connection, Sql, TransactionControl } from "../sql/dialect.ts";
import { TransactionEndedError } from "../sql/errors.ts";
import { EARLY_COMMIT, sqlStateOf } from "./errors.ts";

const CURSOR = "oncemq_transaction";
/** A commit evaluates a holdable cursor. This one then fails, so the transaction commits only after the kit closes it. */
const DECLARE = `DECLARE ${CURSOR} CURSOR WITH HOLD FOR SELECT ('${EARLY_COMMIT}' || random())::int`;
const NO_SUCH_CURSOR = "34000";
const ABORTED = "25P02";

/** Every setting is local to the transaction, so the pool's other users never see one. */
export function control(connection: Connection): TransactionControl {
  const { ownedByOrm } = connection;
  // An ORM must find a transaction to end.
  const chain = ownedByOrm ? " AND CHAIN" : "";
  let declared = false;

  /** `pg` takes several statements in one round trip. Not every ORM does. */
  async function send(sql: Sql, ...statements: (string | false | undefined)[]): Promise<void> {
    const given = statements.filter(Boolean) as string[];
    for (const text of ownedByOrm ? given : [given.join("; ")]) await sql.write(text);
  }

  return {
    async begin(sql, { readCommitted, forHandler, lockWaitMs, idleTimeoutMs }) {
      const open = connection.inTransaction;
      connection.inTransaction = false;
      declared = forHandler === true;
      await send(
        sql,
        !open && "BEGIN",
        readCommitted && "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
        `SELECT set_config('lock_timeout', '${lockWaitMs}', true), ` +
          `set_config('idle_in_transaction_session_timeout', '${idleTimeoutMs}', true)`,
        declared && DECLARE,
      );
    },

    async commit(sql) {
      try {
        // After a caught error, COMMIT alone would roll back and report success. Any other statement fails.
        await send(sql, declared ? `CLOSE ${CURSOR}` : "SELECT 1", `COMMIT${chain}`);
        connection.inTransaction = ownedByOrm;
      } catch (cause) {
        const state = sqlStateOf(cause);
        if (state === NO_SUCH_CURSOR) throw new TransactionEndedError([], cause);
        if (state !== ABORTED) throw cause;
        throw new Error("The handler caught an error that had aborted its transaction. Use a savepoint", { cause });
      }
    },

    async rollback(sql) {
      // Not `AND CHAIN`, which fails once the handler has ended the transaction.
      await sql.write("ROLLBACK");
    },

    isOpen: (sql) =>
      sql.write(`MOVE 0 IN ${CURSOR}`).then(
        () => true,
        (error: unknown) => sqlStateOf(error) !== NO_SUCH_CURSOR,
      ),
  };
}
