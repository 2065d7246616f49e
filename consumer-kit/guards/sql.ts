import type { Database, KitTransaction } from "../core/database.ts";
import { describe, RecalledError, StoreError } from "../core/errors.ts";
import type { GuardHost, GuardRun, Job } from "../core/guard.ts";
import { requireInteger } from "../core/limits.ts";
import type { Pool } from "../core/peers.ts";
import { noOutbox, type OutboxPublish } from "../core/publish-options.ts";
import { openStore } from "../stores/open-store.ts";
import type { GuardRecord } from "../stores/sql/handler-run.ts";
import { requireColumns } from "../stores/sql/rows.ts";
import type { Session } from "../stores/sql/session.ts";
import { sqlStartCounter } from "../stores/sql/starts.ts";
import { DEFAULT_IDLE_TIMEOUT_MS, DEFAULT_TIMEOUT_MS, type SqlStore } from "../stores/sql/store.ts";
import { Transactions } from "../stores/sql/transactions.ts";

/** The options of every SQL guard. */
export interface SqlOptions {
  /** A `mysql2/promise` pool. Default: the kit's database. */
  pool?: Pool;
  /** One of the kit's own statements that takes longer counts as an outage. Default: 60,000. */
  timeoutMs?: number;
  /**
   * The server rolls back a transaction whose consumer has been silent for this long, as when its host has vanished.
   * The kit keeps a live handler's transaction open, unless the event loop is blocked. Default: 120,000.
   */
  idleTimeoutMs?: number;
  /**
   * On MySQL, runs the handler in an XA transaction, which it cannot end early. Without XA a handler that does end it
   * is parked, but its writes up to then stay committed. Default: true.
   */
  xa?: boolean;
}

/** Gives a guard a database other than the kit's, and its handler that database's type of `tx`. */
export interface OnDatabase<Tx> {
  database: Database<Tx>;
}

/** What every SQL guard gives its handler. */
export interface SqlContext<Tx = KitTransaction> {
  tx: Tx;
  /** Adds a message to the outbox, in `tx`. It is published if the handler's work commits, and never otherwise. */
  publish: OutboxPublish;
}

/** A guard's statements for some jobs. It calls `handle` for those that are fresh, with its own part of the context. */
type GuardBody = (
  session: Session,
  jobs: Job[],
  handle: (fresh: Job[], record: GuardRecord, extras?: object) => Promise<void>,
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
  isInbox?: boolean;
}

const LATE_PUBLISH = "The kit refused a publish that came after its handler had ended";

/** Opens a guard's database. Throws if the set-up is wrong. A server that is only down is waited for. */
export async function openSql(
  host: GuardHost,
  options: SqlOptions & Partial<OnDatabase<unknown>>,
  needs: Needs,
): Promise<OpenedSql> {
  const timeoutMs = requireInteger("timeoutMs", options.timeoutMs ?? DEFAULT_TIMEOUT_MS);
  const idleTimeoutMs = requireInteger("idleTimeoutMs", options.idleTimeoutMs ?? DEFAULT_IDLE_TIMEOUT_MS, 2000);
  const { xa = true } = options;
  if (typeof xa !== "boolean") throw new TypeError(`xa must be true or false, but is ${JSON.stringify(xa)}`);
  if (options.database && options.pool) throw new TypeError("Give a guard `database` or `pool`, not both");
  const source = options.database ?? options.pool ?? host.database ?? (await host.mysql());
  const store = await openStore(source);
  const answered = await checkSetup(host, store, timeoutMs, needs);
  const { outbox } = host;
  await outbox?.open(source);
  const transactions = new Transactions(store, host, { layer: needs.layer, timeoutMs, idleTimeoutMs, xa });
  const inbox = needs.isInbox ? needs.table : answered && (await findInbox(store, timeoutMs));
  const starts = inbox ? sqlStartCounter(store, store.dialect.quote(inbox), host.consumer) : undefined;
  return {
    store,
    timeoutMs,
    run(body) {
      const run: GuardRun<SqlContext<unknown>> = (jobs, next) => {
        let added = false;
        // The one place where the context of a SQL guard is made.
        const handle = (fresh: Job[], tx: unknown, extras?: object): Promise<void> => {
          const handler = (publish: OutboxPublish): Promise<void> => next(fresh, { ...extras, tx, publish });
          if (!outbox) return handler(noOutbox);
          return outbox.lend(source, tx, handler, {
            onAdd: () => (added = true),
            onLate: (error) => host.problem?.(LATE_PUBLISH, error, fresh),
          });
        };
        const ended = transactions.run(jobs, (session, lend) => {
          // The jobs may have waited long for a connection, and a guard's body may commit a row before the handler.
          if (jobs.some((job) => job.recalled)) throw new RecalledError();
          return body(session, jobs, (fresh, record, extras) => lend(record, (tx) => handle(fresh, tx, extras)));
        });
        return outbox ? ended.finally(() => added && outbox.wake(source)) : ended;
      };
      return Object.assign(run, { starts });
    },
  };
}

/** A guard that needs no inbox still counts starts in one, if the database has it. */
function findInbox(store: SqlStore, timeoutMs: number): Promise<string | undefined> {
  return store
    .transaction((sql) => requireColumns(sql, "oncemq_inbox", ["id", "expires_at"]), { timeoutMs })
    .then(
      () => "oncemq_inbox",
      () => undefined,
    );
}

/** Says whether the server answered. */
async function checkSetup(host: GuardHost, store: SqlStore, timeoutMs: number, needs: Needs): Promise<boolean> {
  const { dialect } = store;
  try {
    await store.transaction((sql) => requireColumns(sql, needs.table, needs.columns), { timeoutMs });
    return true;
  } catch (error) {
    const cause = error instanceof StoreError ? error.cause : error;
    const [kind, refusal] = [dialect.classify(cause), `Cannot use ${dialect.title}: ${describe(cause)}`];
    /* eslint-disable preserve-caught-error -- the cause is the server's error, without the kit's wrapper */
    if (kind === "login") throw new Error(`${refusal}. Check the user and the password`, { cause });
    if (kind === "setup") throw new Error(`${refusal}. ${needs.remedy}`, { cause });
    if (/certificate|secure connection/i.test(describe(cause))) throw new Error(refusal, { cause });
    /* eslint-enable preserve-caught-error */
    host.storeError(dialect.name, cause);
    return false;
  }
}
