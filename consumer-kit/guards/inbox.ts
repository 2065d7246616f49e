import type { Transaction } from "../core/database.ts";
import { StoreError } from "../core/errors.ts";
import { type Guard, type GuardHost, repeatOf } from "../core/guard.ts";
import { DAY_MS, MAX_RETENTION_MS, requireInteger } from "../core/limits.ts";
import type { Pool } from "../core/peers.ts";
import { inboxId } from "../core/records.ts";
import { pause } from "../core/timing.ts";
import { requireName } from "../stores/sql/names.ts";
import { type OnDatabase, openSql, type SqlContext, type SqlOptions } from "./sql.ts";

export interface InboxOptions extends SqlOptions {
  /** A table made as `INBOX_TABLE_SQL` makes it. Default: `oncemq_inbox`. */
  table?: string;
  /** How long a key stops its duplicates, at least. Default: 7 days. */
  retentionMs?: number;
  /** How often to delete expired rows, or 0 to leave that to someone else. Default: 60,000. */
  pruneIntervalMs?: number;
}

const LAYER = "inbox";
const PRUNE_STEP_ROWS = 500;

/**
 * Inserts the key in the handler's own transaction, so the key and the handler's writes commit together or not at
 * all. A second worker with the same key waits on the first one's row, and then learns how it ended.
 */
export function inbox<Tx>(options: InboxOptions & OnDatabase<Tx>): Guard<SqlContext<Tx>, unknown, "exactly-once">;
export function inbox(options: InboxOptions & { pool: Pool }): Guard<SqlContext<Transaction>, unknown, "exactly-once">;
export function inbox(options?: InboxOptions): Guard<SqlContext, unknown, "exactly-once">;
export function inbox(options: InboxOptions = {}): Guard<SqlContext<unknown>, unknown, "exactly-once"> {
  const name = requireName("table", options.table ?? "oncemq_inbox");
  const retentionMs = requireInteger("retentionMs", options.retentionMs ?? 7 * DAY_MS, 1, MAX_RETENTION_MS);
  const pruneIntervalMs = requireInteger("pruneIntervalMs", options.pruneIntervalMs ?? 60_000, 0);
  const seconds = Math.ceil(retentionMs / 1000);
  return {
    assurance: "exactly-once",
    transactional: true,
    async open(host) {
      const { store, timeoutMs, run } = await openSql(host, options, {
        layer: LAYER,
        table: name,
        isInbox: true,
        columns: ["id", "payload_hash", "expires_at"],
        remedy:
          "The inbox table belongs in the handler's database: create it there with schemaSql() or INBOX_TABLE_SQL",
      });
      const { dialect } = store;
      const table = dialect.quote(name);
      const prune = (): Promise<number> =>
        store.transaction((sql) => dialect.inbox.prune(sql, table, PRUNE_STEP_ROWS), { timeoutMs });
      if (pruneIntervalMs > 0) void keepPruned(host, dialect.name, prune, pruneIntervalMs);

      return run(async (session, jobs, handle) => {
        const keys = jobs
          .filter(({ verdict }) => !verdict)
          .map((job) => ({ job, id: inboxId(host.consumer, job.key), payloadHash: job.payloadHash }))
          // Every worker locks rows in the same order, so two batches do not deadlock.
          .sort((a, b) => (a.id < b.id ? -1 : 1));
        const recorded = await dialect.inbox.record(session, table, keys, seconds).catch((error: unknown) => {
          throw new StoreError(dialect.name, error); // No message can be at fault for this statement.
        });
        for (const { job, id } of keys) if (recorded.has(id)) job.verdict = repeatOf(job, recorded.get(id), LAYER);
        const fresh = jobs.filter(({ verdict }) => !verdict);
        if (fresh.length === 0) return;
        const own = keys.filter(({ job }) => !job.verdict);
        await handle(fresh, {
          undo: () =>
            dialect.inbox.remove(
              session,
              table,
              own.map(({ id }) => id),
            ),
          redo: () => dialect.inbox.record(session, table, own, seconds),
        });
      });
    },
  };
}

/** Deletes expired rows in small steps, until the consumer closes. */
async function keepPruned(
  host: GuardHost,
  store: string,
  step: () => Promise<number>,
  intervalMs: number,
): Promise<void> {
  let waitMs = intervalMs * Math.random();
  while ((await pause(waitMs, host.closed), !host.closed.aborted)) {
    waitMs = intervalMs;
    try {
      const started = performance.now();
      // With more to do, rest for as long as the step took.
      if ((await step()) === PRUNE_STEP_ROWS) waitMs = performance.now() - started;
    } catch (error) {
      if (!host.closed.aborted) host.storeError(store, error);
    }
  }
}
