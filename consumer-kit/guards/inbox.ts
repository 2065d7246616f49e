import { StoreError } from "../core/errors.ts";
import { DAY_MS, MAX_RETENTION_MS, requireInteger } from "../core/limits.ts";
import { inboxId } from "../core/records.ts";
import {
  DUPLICATE_ENTRY,
  errnoOf,
  identifier,
  type MysqlOptions,
  type Session,
  type Transaction,
  Transactions,
} from "../stores/mysql/transactions.ts";
import { pause } from "../core/timing.ts";
import { type Guard, type GuardHost, type Job, repeatOf } from "../core/guard.ts";

export interface InboxOptions extends MysqlOptions {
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
export function inbox(options: InboxOptions = {}): Guard<{ tx: Transaction }, unknown, "exactly-once"> {
  const table = identifier("table", options.table ?? "oncemq_inbox");
  const retentionMs = requireInteger("retentionMs", options.retentionMs ?? 7 * DAY_MS, 1, MAX_RETENTION_MS);
  const pruneIntervalMs = requireInteger("pruneIntervalMs", options.pruneIntervalMs ?? 60_000, 0);
  // UTC_TIMESTAMP() drops the fraction, which the extra second makes up for.
  const expiry = `UTC_TIMESTAMP() + INTERVAL ${Math.ceil(retentionMs / 1000) + 1} SECOND`;

  /** Inserts the keys that are new, gives the other jobs their verdicts, and returns the jobs to run. */
  async function record(session: Session, consumer: string, jobs: Job[]): Promise<Job[]> {
    // Every worker locks rows in the same order, so two batches do not deadlock. All values are hex of our own making.
    let rows = jobs.map((job) => ({ job, id: inboxId(consumer, job.key) })).sort((a, b) => (a.id < b.id ? -1 : 1));
    for (let rounds = 0; (rows = rows.filter(({ job }) => !job.verdict)).length > 0; rounds++) {
      try {
        const values = rows.map(
          ({ job, id }) => `(x'${id}',${job.payloadHash ? `x'${job.payloadHash}'` : "NULL"},${expiry})`,
        );
        await session.run(`INSERT INTO ${table} (id, payload_hash, expires_at) VALUES ${values.join(",")}`);
        break;
      } catch (error) {
        if (errnoOf(error) !== DUPLICATE_ENTRY || rounds > jobs.length) throw error;
      }
      const [only] = rows;
      if (only && rows.length === 1 && !only.job.payloadHash) {
        only.job.verdict = repeatOf(only.job, undefined, LAYER);
        break;
      }
      // A new transaction on each side of the read: it must see the latest commits, and not age the handler's snapshot.
      await session.run("ROLLBACK AND CHAIN");
      const found = await session.run<[Buffer, Buffer | null][]>(
        `SELECT id, payload_hash FROM ${table} WHERE id IN (${rows.map(({ id }) => `x'${id}'`).join(",")})`,
      );
      const hashes = new Map(found.map(([id, hash]) => [id.toString("hex"), hash?.toString("hex")]));
      for (const { job, id } of rows) if (hashes.has(id)) job.verdict = repeatOf(job, hashes.get(id), LAYER);
      if (rows.some(({ job }) => !job.verdict)) await session.run("ROLLBACK AND CHAIN");
    }
    return jobs.filter(({ verdict }) => !verdict);
  }

  return {
    assurance: "exactly-once",
    transactional: true,
    async open(host) {
      const check = `SELECT id, payload_hash, expires_at FROM ${table} LIMIT 0`;
      const remedy = "The inbox table belongs in the handler's database: create it there with INBOX_TABLE_SQL";
      const transactions = await Transactions.open(host, options, LAYER, check, remedy);
      if (pruneIntervalMs > 0) void keepPruned(host, transactions, table, pruneIntervalMs);
      return (jobs, next) =>
        transactions.run(jobs, async (session) => {
          let fresh;
          try {
            fresh = await record(session, host.consumer, jobs);
          } catch (error) {
            throw new StoreError("mysql", error); // No message can be at fault for this statement.
          }
          if (fresh.length > 0) await session.runHandler((tx) => next(fresh, { tx }));
        });
    },
  };
}

/** Deletes by primary key in small steps, since a range delete would lock gaps that new keys need. */
async function keepPruned(
  host: GuardHost,
  { pool, timeoutMs }: Transactions,
  table: string,
  intervalMs: number,
): Promise<void> {
  const expired = "expires_at < UTC_TIMESTAMP()";
  let waitMs = intervalMs * Math.random();
  while ((await pause(waitMs, host.closed), !host.closed.aborted)) {
    waitMs = intervalMs;
    try {
      const started = performance.now();
      const sql = `SELECT id FROM ${table} WHERE ${expired} ORDER BY expires_at LIMIT ${PRUNE_STEP_ROWS}`;
      const [rows] = (await pool.query({ sql, rowsAsArray: true, timeout: timeoutMs })) as unknown as [[Buffer][]];
      if (rows.length === 0) continue;
      const ids = rows.map(([id]) => `x'${id.toString("hex")}'`).join(",");
      await pool.query({ sql: `DELETE FROM ${table} WHERE id IN (${ids}) AND ${expired}`, timeout: timeoutMs });
      // With more to do, rest for as long as the step took.
      if (rows.length === PRUNE_STEP_ROWS) waitMs = performance.now() - started;
    } catch (error) {
      if (!host.closed.aborted) host.storeError("mysql", error);
    }
  }
}
