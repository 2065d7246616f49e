import type { Database, KitTransaction } from "../core/database.ts";
import { describe, StoreError } from "../core/errors.ts";
import type { GuardHost, GuardRun, Job } from "../core/guard.ts";
import { requireInteger } from "../core/limits.ts";
import type { Pool } from "../core/peers.ts";
import { openStore } from "../stores/open-store.ts";
import { requireColumns } from "../stores/sql/rows.ts";
import type { Session } from "../stores/sql/session.ts";
import { DEFAULT_TIMEOUT_MS, type SqlStore } from "../stores/sql/store.ts";
import { Transactions } from "../stores/sql/transactions.ts";

/** The options of every SQL guard. */
export interface SqlOptions {
  /** A `mysql2/promise` pool. Default: the kit's database. */
  pool?: Pool;
  /** One of the kit's own statements that takes longer counts as an outage. Default: 60,000. */
  timeoutMs?: number;
}

/** Gives a guard a database other than the kit's, and its handler that database's type of `tx`. */
export interface OnDatabase<Tx> {
  database: Database<Tx>;
}

/** What every SQL guard gives its handler. */
export interface SqlContext<Tx = KitTransaction> {
  tx: Tx;
}

/** A guard's statements for some jobs. It calls `handle` for those that are fresh, with its own part of the context. */
type GuardBody = (
  session: Session,
  jobs: Job[],
  handle: (fresh: Job[], extras?: object) => Promise<void>,
) => Promise<void>;

interface OpenedSql {
  store: SqlStore;
  timeoutMs: number;
  /** Makes the guard's run, which calls `body` in a transaction. */
  run: (body: GuardBody) => GuardRun<SqlContext<unknown>>;
}

/** The table that a guard needs, and what to tell the user if it is missing. */
interface Needs {
  layer: string;
  table: string;
  columns: string[];
  remedy: string;
}

/** Opens a guard's database. Throws if the set-up is wrong. A server that is only down is waited for. */
export async function openSql(
  host: GuardHost,
  options: SqlOptions & Partial<OnDatabase<unknown>>,
  needs: Needs,
): Promise<OpenedSql> {
  const timeoutMs = requireInteger("timeoutMs", options.timeoutMs ?? DEFAULT_TIMEOUT_MS);
  if (options.database && options.pool) throw new TypeError("Give a guard `database` or `pool`, not both");
  const store = await openStore(options.database ?? options.pool ?? host.database ?? (await host.mysql()));
  await checkSetup(host, store, timeoutMs, needs);
  const transactions = new Transactions(store, timeoutMs, needs.layer);
  return {
    store,
    timeoutMs,
    run: (body) => (jobs, next) =>
      transactions.run(jobs, (session, lend) =>
        // The one place where the context of a SQL guard is made.
        body(session, jobs, (fresh, extras) => lend((tx) => next(fresh, { ...extras, tx }))),
      ),
  };
}

async function checkSetup(host: GuardHost, store: SqlStore, timeoutMs: number, needs: Needs): Promise<void> {
  const { dialect } = store;
  try {
    await store.transaction((sql) => requireColumns(sql, needs.table, needs.columns), { timeoutMs });
  } catch (error) {
    const cause = error instanceof StoreError ? error.cause : error;
    const [kind, refusal] = [dialect.classify(cause), `Cannot use ${dialect.title}: ${describe(cause)}`];
    /* eslint-disable preserve-caught-error -- the cause is the server's error, without the kit's wrapper */
    if (kind === "login") throw new Error(`${refusal}. Check the user and the password`, { cause });
    if (kind === "setup") throw new Error(`${refusal}. ${needs.remedy}`, { cause });
    if (/certificate|secure connection/i.test(describe(cause))) throw new Error(refusal, { cause });
    /* eslint-enable preserve-caught-error */
    host.storeError(dialect.name, cause);
  }
}
