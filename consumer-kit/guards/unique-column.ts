import type { Message, Unchecked } from "../core/message.ts";
import { inboxId } from "../core/records.ts";
import { identifier, type MysqlOptions, type Transaction, Transactions } from "../stores/mysql/transactions.ts";
import type { Guard, Job } from "../core/guard.ts";

export interface UniqueColumnOptions<Body> extends MysqlOptions {
  table: string;
  /** The column with a unique index, which holds the message's key. */
  column: string;
  /** A nullable DATETIME column. The kit sets it, in UTC, in the handler's transaction. */
  finishedColumn: string;
  /** The new row's other columns. */
  values?: (message: Message<Body>) => Record<string, unknown>;
}

export interface UniqueColumnContext {
  tx: Transaction;
  /** `half-finished`: an earlier attempt began and did not commit. Check or undo what it did outside `tx`. */
  state: "new" | "half-finished";
}

const LAYER = "unique-column";

/**
 * Keeps the record in a table of your own. The row is committed before the handler runs and marked finished with the
 * handler's writes, so a later attempt can tell that an earlier one stopped halfway.
 */
export function uniqueColumn<Body = Unchecked>(
  options: UniqueColumnOptions<Body>,
): Guard<UniqueColumnContext, Body, "exactly-once"> {
  const table = identifier("table", options.table);
  const column = identifier("column", options.column);
  const finished = identifier("finishedColumn", options.finishedColumn);
  return {
    assurance: "exactly-once",
    transactional: true,
    single: true,
    async open(host) {
      const check = `SELECT ${column}, ${finished} FROM ${table} LIMIT 0`;
      const transactions = await Transactions.open(
        host,
        options,
        LAYER,
        check,
        "Check the names given to uniqueColumn()",
      );
      return (jobs, next) =>
        transactions.run(jobs, async (session) => {
          const [job] = jobs as [Job<Body>];
          // A row lock would end with the first commit. This one tells a live worker from a dead one until the second.
          const name = `SHA2(CONCAT_WS('.', DATABASE(), '${inboxId(table, job.key)}'), 256)`;
          const [[locked]] = await session.run<[[unknown]]>(`SELECT GET_LOCK(${name}, 0)`);
          if (Number(locked) !== 1) return void (job.verdict = { status: "busy", layer: LAYER });
          session.cleanup = `DO RELEASE_LOCK(${name})`;

          const [row] = await session.run<[string, unknown][]>(
            `SELECT CAST(${column} AS CHAR), ${finished} IS NOT NULL FROM ${table} WHERE ${column} = ?`,
            [job.key],
          );
          if (row && row[0] !== job.key) {
            const detail = `Column ${column} cannot tell its key from ${JSON.stringify(row[0])}. Give it a binary collation`;
            return void (job.verdict = { status: "conflict", layer: LAYER, detail });
          }
          if (row && Number(row[1]) === 1) return void (job.verdict = { status: "duplicate", layer: LAYER });
          if (!row) {
            // Left to a default, the row could pass for finished before its handler has run.
            const others = { ...options.values?.(job.message), [options.finishedColumn]: null };
            await session.insert(table, options.column, job.key, others);
            await session.run("COMMIT AND CHAIN");
          }

          // Marked first, so that the row itself admits one finisher even if the named lock has gone astray.
          const { affectedRows } = await session.run<{ affectedRows: number }>(
            `UPDATE ${table} SET ${finished} = UTC_TIMESTAMP(3) WHERE ${column} = ? AND ${finished} IS NULL`,
            [job.key],
          );
          if (affectedRows !== 1) {
            throw new Error(`Expected one unfinished row in ${table}, found ${affectedRows}`);
          }
          await session.runHandler((tx) => next(jobs, { tx, state: row ? "half-finished" : "new" }));
        });
    },
  };
}
