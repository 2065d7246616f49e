import { setTimeout as sleep } from "node:timers/promises";
import { LRUCache } from "lru-cache";
import { HandlerTimeoutError, PermanentError, StoreError } from "../../core/errors.ts";
import type { GuardHost, Job } from "../../core/guard.ts";
import { backoffMs, endsWithin } from "../../core/timing.ts";
import { type ErrorKind, isServerFault } from "./errors.ts";
import { type GuardRecord, HandlerRun } from "./handler-run.ts";
import type { Session } from "./session.ts";
import type { SqlStore } from "./store.ts";

const MAX_CONTENDED_TRIES = 5;
/** A lost connection, or a timeout that the server may have caused, does not use up a retry. After this many, it does. */
const MAX_INTERRUPTIONS = 5;
/** A message that waits longer for a lock gives up its connection, and waits on as one of a few "patient" ones. */
const LOCK_WAIT_MS = 1000;
const PATIENT_LOCK_WAIT_MS = 5000;
/** InnoDB looks for expired lock waits once a second. */
const LOCK_WAIT_SLACK_MS = 1500;
/** Longer than an aborted handler has to end. */
const CLOSE_GRACE_MS = 1500;

export interface TransactionSettings {
  layer: string;
  timeoutMs: number;
  idleTimeoutMs: number;
  xa: boolean;
}

/** A guard's statements. It calls `lend` to run the handler in the same transaction. */
export type TransactionBody = (
  session: Session,
  lend: (record: GuardRecord, handler: (tx: unknown) => Promise<void>) => Promise<void>,
) => Promise<void>;

/** A try that did not commit, and is not the message's last. */
interface Setback {
  kind: ErrorKind;
  error: unknown;
  reachedHandler: boolean;
}

/** Runs a guard's transactions: retries contention, tells outages from failures, and never reuses a doubtful connection. */
export class Transactions {
  readonly #store: SqlStore;
  readonly #host: GuardHost;
  readonly #settings: TransactionSettings;
  readonly #sessions = new Set<Session>();
  readonly #interruptions = new WeakMap<Job, number>();
  /** Messages whose last try timed out on a lock. They go by key, because one may come back as a new delivery. */
  readonly #patient = new LRUCache<string | Job, true>({ max: 10_000, ttl: 60_000, ttlAutopurge: true });
  #patientPlaces: number;

  constructor(store: SqlStore, host: GuardHost, settings: TransactionSettings) {
    this.#store = store;
    this.#host = host;
    this.#settings = settings;
    const { size } = store.driver;
    const halfOfHandlers = Math.ceil((host.concurrency ?? Infinity) / 2);
    this.#patientPlaces = Math.min(size === Infinity ? 2 : Math.ceil(size / 4), halfOfHandlers);
    // A silent server would keep these sockets, and with them the process, alive.
    const discardAll = (): void => this.#sessions.forEach((session) => session.discard());
    host.closed.addEventListener("abort", () => setTimeout(discardAll, CLOSE_GRACE_MS).unref(), { once: true });
  }

  /**
   * Runs `body` in a transaction and commits. A commit whose outcome is unknown is an outage: the message comes
   * again, and the guard's own row then says whether it went through.
   */
  async run(jobs: Job[], body: TransactionBody): Promise<void> {
    for (let tries = 1; ; tries++) {
      const patient = jobs.some((job) => this.#patient.has(job.key || job));
      if (patient && this.#patientPlaces === 0) break;
      if (patient) this.#patientPlaces--;
      let setback;
      try {
        for (const job of jobs) this.#patient.delete(job.key || job);
        const attempt = (session: Session): Promise<Setback | undefined> => this.#try(session, jobs, body, patient);
        setback = await this.#store.session(this, this.#settings.timeoutMs, attempt);
      } finally {
        if (patient) this.#patientPlaces++;
      }
      if (!setback) return;
      if (setback.kind === "lock-timeout") {
        this.#store.slots.noteLockTimeout();
        // Each job of a batch runs alone next, which shows whether it was the one that waited.
        if (jobs.length === 1) for (const job of jobs) this.#patient.set(job.key || job, true);
        break; // The consumer's other messages go first.
      } else if (setback.kind === "needs-plain") {
        if (this.#settings.xa) this.#host.problem?.("A handler cannot run under XA, so XA is now off", setback.error);
        this.#settings.xa = false;
      } else if (tries >= MAX_CONTENDED_TRIES && setback.reachedHandler) throw setback.error;
      if (tries >= MAX_CONTENDED_TRIES || jobs.some((job) => job.abandoned)) break;
      await sleep(backoffMs(tries, 5, 200));
    }
    this.#hold(jobs);
  }

  async #try(session: Session, jobs: Job[], body: TransactionBody, patient: boolean): Promise<Setback | undefined> {
    const { dialect, slots, monitor } = this.#store;
    const { xa, idleTimeoutMs } = this.#settings;
    const lockWaitMs = patient ? PATIENT_LOCK_WAIT_MS : LOCK_WAIT_MS;
    const late = (error: Error): void =>
      this.#host.problem?.("The kit refused a statement that a handler sent after it had returned", error, jobs);
    let run: HandlerRun | undefined;
    this.#sessions.add(session);
    try {
      await session.begin({ forHandler: true, xa, lockWaitMs, idleTimeoutMs, onRefusal: this.#onRefusal });
      await body(session, (record, handler) => {
        run = new HandlerRun(session, record, late);
        monitor.add(run);
        return run.run(handler);
      });
      await session.commit(slots.contested);
      return undefined;
    } catch (thrown) {
      // The commit found the transaction ended.
      if (dialect.classify(thrown) === "ended") session.fatalError ??= run?.endedError(thrown);
      return await this.#failed(session, jobs, thrown, run, patient);
    } finally {
      if (run) monitor.delete(run);
      this.#sessions.delete(session);
    }
  }

  /** Ends a transaction that failed. Throws the error to charge, or a `StoreError`, or returns the reason to try again. */
  async #failed(
    session: Session,
    jobs: Job[],
    thrown: unknown,
    run: HandlerRun | undefined,
    patient: boolean,
  ): Promise<Setback | undefined> {
    const { dialect, monitor, slots } = this.#store;
    const timedOut = run !== undefined && thrown instanceof HandlerTimeoutError;
    const wasInStatements = timedOut && run.wasMostlyInStatements;
    // If the statement is waiting for a lock, the server says so by then, unless the lock is released first.
    if (timedOut && run.current && !patient) {
      await endsWithin(run.current.since + LOCK_WAIT_MS + LOCK_WAIT_SLACK_MS - performance.now(), run.current.ended);
    }
    let fatal = session.fatalError;
    // Under an ORM the monitor waits for the pool, so a pool full of slow handlers looks like a silent server.
    const inDoubt = timedOut && !fatal && (!session.connection.ownedByOrm || run.mayHaveWaited);
    let silent = inDoubt && (await monitor.wasSilentSince(run.startedAt));
    const abandoned = jobs.some((job) => job.abandoned);

    if (silent || isServerFault(dialect.classify(fatal))) {
      session.discard();
      if (run?.current) this.#stop(session).catch(() => undefined);
    } else if (abandoned && session.connection.ownedByOrm) session.discard();
    else if (abandoned && run?.current) silent = await this.#stopOrAwait(session, run);
    else {
      await session.rollback();
      // An ORM can hide an error from the kit. The rollback then shows a deadlock or a lost connection.
      const hidden = session.connection.ownedByOrm && !(thrown instanceof PermanentError);
      if (hidden) fatal = session.rollbackError ?? fatal;
    }

    const error = fatal ?? thrown;
    const kind = silent && timedOut ? "interrupted" : dialect.classify(fatal);
    if (kind === "outage" || (kind === "interrupted" && !(run && this.#interruptedTooOften(jobs)))) {
      throw new StoreError(dialect.name, silent ? new Error("it did not answer while a handler ran") : error);
    }
    if (kind === "contention" || kind === "lock-timeout" || (kind === "needs-plain" && session.options.xa)) {
      return { kind, error, reachedHandler: run !== undefined };
    }
    // It may have spent its time waiting for a lock. Its next try cannot wait for long, and so will tell.
    if (timedOut && !fatal && patient) return this.#hold(jobs);
    // Others have timed out on a lock, so it may have waited too, and got the lock before the server said so.
    const queued = timedOut && !fatal && wasInStatements && slots.wasCongestedSince(run.startedAt);
    if (queued && !this.#interruptedTooOften(jobs)) return this.#hold(jobs);
    throw error;
  }

  /** Frees the connection of a handler that the kit gave up on. Says whether the server's answer was lost. */
  async #stopOrAwait(session: Session, run: HandlerRun): Promise<boolean> {
    const wasRunning = await this.#stop(session).catch(() => undefined);
    const lost = wasRunning === false && run.current !== undefined;
    // A statement that cannot be stopped keeps its place in the pool, or each retry would add one more to the server.
    if (wasRunning === undefined) await session.rollback();
    else session.discard();
    return lost;
  }

  #stop(session: Session): Promise<boolean | undefined> {
    return this.#store.monitor.onSpare((spare) => session.control.stop(spare));
  }

  #hold(jobs: Job[]): undefined {
    for (const job of jobs) job.verdict ??= { status: "busy", layer: this.#settings.layer };
  }

  #interruptedTooOften(jobs: Job[]): boolean {
    for (const job of jobs) this.#interruptions.set(job, (this.#interruptions.get(job) ?? 0) + 1);
    return jobs.some((job) => (this.#interruptions.get(job) ?? 0) > MAX_INTERRUPTIONS);
  }

  readonly #onRefusal = (what: string, cause: unknown): void => this.#host.problem?.(what, cause);
}
