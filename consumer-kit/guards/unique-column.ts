import type { KitTransaction, Transaction } from "../core/database.ts";
import type { Guard, Job } from "../core/guard.ts";
import type { Message, Unchecked } from "../core/message.ts";
import type { Pool } from "../core/peers.ts";
import { inboxId } from "../core/records.ts";
import { requireName } from "../stores/sql/names.ts";
import { RecordTable } from "../stores/sql/rows.ts";
import { type OnDatabase, openSql, type SqlContext, type SqlOptions } from "./sql.ts";

export interface UniqueColumnOptions<Body> extends SqlOptions {
  table: string;
  /** The column with a unique index, which holds the message's key. */
  column: string;
  /** A nullable DATETIME column. The kit sets it, in UTC, in the handler's transaction. */
  finishedColumn: string;
  /** The new row's other columns. */
  values?: (message: Message<Body>) => Record<string, unknown>;
}

export interface UniqueColumnContext<Tx = KitTransaction> extends SqlContext<Tx> {
  /** `half-finished`: an earlier attempt began and did not commit. Check or undo what it did outside `tx`. */
  state: "new" | "half-finished";
}

const LAYER = "unique-column";

/**
 * Keeps the record in a table of your own. The row is committed before the handler runs and marked finished with the
 * handler's writes, so a later attempt can tell that an earlier one stopped halfway.
 */
export function uniqueColumn<Body = Unchecked, Tx = unknown>(
  options: UniqueColumnOptions<Body> & OnDatabase<Tx>,
): Guard<UniqueColumnContext<Tx>, Body, "exactly-once">;
export function uniqueColumn<Body = Unchecked>(
  options: UniqueColumnOptions<Body> & { pool: Pool },
): Guard<UniqueColumnContext<Transaction>, Body, "exactly-once">;
export function uniqueColumn<Body = Unchecked>(
  options: UniqueColumnOptions<Body>,
): Guard<UniqueColumnContext, Body, "exactly-once">;
export function uniqueColumn<Body>(
  options: UniqueColumnOptions<Body>,
): Guard<SqlContext<unknown>, Body, "exactly-once"> {
  const table = requireName("table", options.table);
  const column = requireName("column", options.column);
  const finished = requireName("finishedColumn", options.finishedColumn);
  return {
    assurance: "exactly-once",
    transactional: true,
    single: true,
    async open(host) {
      const remedy = "Check the names given to uniqueColumn()";
      const { store, run } = await openSql(host, options, { layer: LAYER, table, columns: [column, finished], remedy });
      const rows = new RecordTable(store.dialect, table, column, finished);
      return run(async (session, jobs, handle) => {
        const [job] = jobs as [Job<Body>];
        // A row lock would end with the first commit. This one tells a live worker from a dead one until the second.
        session.cleanup = await store.dialect.tryLock(session, inboxId(rows.table, job.key));
        if (!session.cleanup) return void (job.verdict = { status: "busy", layer: LAYER });

        const row = await rows.find(session, job.key);
        if (row && row.id !== job.key) {
          const detail = `Column ${rows.keyColumn} cannot tell its key from ${JSON.stringify(row.id)}. Give it a binary collation`;
          return void (job.verdict = { status: "conflict", layer: LAYER, detail });
        }
        if (row && row.state !== null) {
          // Under READ UNCOMMITTED the mark may yet be rolled back. A locking read waits to see.
          const committed = await rows.find(session, job.key, true);
          return void (job.verdict = { status: committed?.state ? "duplicate" : "busy", layer: LAYER });
        }
        if (!row) {
          // The null is explicit: with a column default, the row could pass for finished before its handler has run.
          const inserted = await rows.insert(session, job.key, null, options.values?.(job.message));
          if (!inserted) return void (job.verdict = { status: "busy", layer: LAYER });
          await session.restart("commit");
        }

        // Marked first, so that the row itself admits one finisher even if the named lock was lost.
        const marked = await rows.finish(session, job.key);
        if (marked !== 1) throw new Error(`Expected one unfinished row in ${rows.table}, found ${marked}`);
        const record = { undo: () => rows.setState(session, job.key, null), redo: () => rows.finish(session, job.key) };
        await handle(jobs, record, { state: row ? "half-finished" : "new" });
      });
    },
  };
}
