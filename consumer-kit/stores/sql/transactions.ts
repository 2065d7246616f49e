import { setTimeout as sleep } from "node:timers/promises";
import { StoreError } from "../../core/errors.ts";
import type { Job } from "../../core/guard.ts";
import { backoffMs } from "../../core/timing.ts";
import { runHandler } from "./handler-run.ts";
import type { Session } from "./session.ts";
import type { SqlStore } from "./store.ts";

const MAX_CONTENDED_TRIES = 5;
/** A lost connection does not use up a retry. After this many losses on one message, it does. */
const MAX_BROKEN_CONNECTIONS = 5;

/** A guard's statements. It calls `lend` to run the handler in the same transaction. */
export type TransactionBody = (
  session: Session,
  lend: (handler: (tx: unknown) => Promise<void>) => Promise<void>,
) => Promise<void>;

/** Runs a guard's transactions: retries contention, tells outages from failures, and never reuses a doubtful connection. */
export class Transactions {
  readonly #store: SqlStore;
  readonly #timeoutMs: number;
  readonly #layer: string;
  readonly #broken = new WeakMap<Job, number>();

  constructor(store: SqlStore, timeoutMs: number, layer: string) {
    this.#store = store;
    this.#timeoutMs = timeoutMs;
    this.#layer = layer;
  }

  /**
   * Runs `body` in a transaction and commits. A commit whose outcome is unknown is an outage: the message comes
   * again, and the guard's own row then says whether it went through.
   */
  async run(jobs: Job[], body: TransactionBody): Promise<void> {
    for (let tries = 1; ; tries++) {
      const last = tries >= MAX_CONTENDED_TRIES;
      if (await this.#store.session(this.#timeoutMs, (session) => this.#try(session, jobs, body, last))) return;
      await sleep(backoffMs(tries, 5, 200));
    }
  }

  /** Returns false to ask for another try. */
  async #try(session: Session, jobs: Job[], body: TransactionBody, last: boolean): Promise<boolean> {
    const { dialect, slots } = this.#store;
    let reachedHandler = false;
    try {
      await session.begin({ forHandler: true, lockWaitMs: 50_000, idleTimeoutMs: 0 });
      await body(session, (handler) => ((reachedHandler = true), runHandler(session, handler)));
      await session.commit(slots.contested);
      return true;
    } catch (thrown) {
      const abandoned = jobs.some((job) => job.abandoned);
      const error = abandoned ? thrown : (session.fatalError ?? thrown);
      const kind = abandoned ? undefined : dialect.classify(session.fatalError);
      if (abandoned || kind === "interrupted") session.discard();
      else await session.rollback();
      if (kind === "interrupted") {
        throw reachedHandler && this.#breaksConnections(jobs) ? error : new StoreError(dialect.name, error);
      }
      if ((kind !== "contention" && kind !== "lock-timeout") || (last && reachedHandler)) throw error;
      if (last) for (const job of jobs) job.verdict ??= { status: "busy", layer: this.#layer };
      return last;
    }
  }

  #breaksConnections(jobs: Job[]): boolean {
    for (const job of jobs) this.#broken.set(job, (this.#broken.get(job) ?? 0) + 1);
    return jobs.some((job) => (this.#broken.get(job) ?? 0) > MAX_BROKEN_CONNECTIONS);
  }
}
