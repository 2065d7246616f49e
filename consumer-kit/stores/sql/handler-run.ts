import { setImmediate } from "node:timers/promises";
import type { Send } from "../../core/database.ts";
import { PermanentError } from "../../core/errors.ts";
import { statementOf, TransactionEndedError } from "./errors.ts";
import type { Watched } from "./monitor.ts";
import type { Session } from "./session.ts";

/** Takes a guard's record out of the transaction, and puts it back. Its row stays locked in between. */
export interface GuardRecord {
  undo(): Promise<unknown>;
  redo(): Promise<unknown>;
}

/**
 * A lone statement that starts like this cannot end a transaction, except by failing. The test only saves round trips:
 * whatever does not match is checked with the server.
 */
const PLAIN = /^\s*(SELECT|INSERT|UPDATE|DELETE|REPLACE|WITH)\s[^;]*(;\s*)?$/i;
const ENDED = "This message's transaction has ended";
const MAX_SUSPECTS = 3;
const SLOW_STATEMENT_MS = 500;

/** Lends a transaction to the handler, and refuses its statements once the handler or the transaction has ended. */
export class HandlerRun<Tx = unknown> implements Watched {
  readonly startedAt = performance.now();
  /** The handler's statement that the server is working on. */
  current: { since: number; ended: Promise<unknown> } | undefined;
  readonly #session: Session<Tx>;
  readonly #record: GuardRecord;
  readonly #onLate: (error: Error) => void;
  readonly #running = new Set<Promise<unknown>>();
  /** The handler's latest statements that may have ended the transaction. */
  readonly #suspects: string[] = [];
  #last: Promise<unknown> = Promise.resolve();
  #state: "running" | "returned" | "failed" = "running";
  #cutShort = false;
  #recordUndone = false;
  #heardAt = this.startedAt;
  #hadSlowStatement = false;
  #statementsMs = 0;

  constructor(session: Session<Tx>, record: GuardRecord, onLate: (error: Error) => void) {
    this.#session = session;
    this.#record = record;
    this.#onLate = onLate;
  }

  async run(handler: (tx: Tx) => Promise<void>): Promise<void> {
    const session = this.#session;
    // An ORM may send statements that the kit never sees.
    if (!session.control.enforced && session.connection.ownedByOrm) await this.#undoRecord();
    try {
      await handler(session.connection.lend(this.#send));
      this.#state = "returned";
      // Statements that the handler forgot to await, and a turn of the event loop to see whether others follow them.
      if (this.#running.size > 0) await Promise.all(this.#running).then(() => setImmediate());
    } catch (error) {
      this.#state = "failed";
      void Promise.allSettled(this.#running);
      // The handler may have thrown for another reason, such as an HTTP call's lost connection. The rollback will tell.
      if (session.connection.ownedByOrm && session.dialect.classify(error) !== "interrupted") {
        this.#noteError(statementOf(error), error);
      }
      if (this.#recordUndone && !this.current) await this.#checkMark().catch(() => undefined);
      throw error;
    }
    if (this.#recordUndone) await this.#checkMark();
    if (session.fatalError) throw session.fatalError as Error;
    if (this.#cutShort) throw new Error("The handler returned while it still had statements to run. Await each one");
    if (this.#recordUndone) await this.#record.redo();
  }

  /** Whether a silent server can be what made the handler slow. */
  get mayHaveWaited(): boolean {
    return this.#hadSlowStatement || this.#running.size > 0 || this.#session.connection.unobserved === true;
  }

  /** Whether the handler has spent over half of its time waiting for the server. */
  get wasMostlyInStatements(): boolean {
    const now = performance.now();
    return 2 * (this.#statementsMs + now - (this.current?.since ?? now)) > now - this.startedAt;
  }

  /** The error for a transaction that the kit found ended. */
  endedError(cause?: unknown): Error {
    const error = new TransactionEndedError(this.#suspects, cause);
    // Some of the handler's writes may be committed, and another attempt would repeat them.
    return this.#session.control.enforced ? error : new PermanentError(error.message, { cause });
  }

  keepAlive(now: number): void {
    if (this.#state !== "running" || this.#running.size > 0) return;
    if (now - this.#heardAt < this.#session.options.idleTimeoutMs / 4) return;
    this.#heardAt = now;
    this.#last = this.#session.read("SELECT 1").catch(() => undefined);
    const ping: Promise<unknown> = this.#last.then(() => this.#running.delete(ping));
    this.#running.add(ping);
  }

  readonly #send: Send = <Result>(sql: string, run: () => Promise<Result>) => {
    if (this.#state !== "running") return this.#refuseLate(sql);
    // Statements wait their turn here, because the client would send the next one whatever became of the last.
    const start = async (): Promise<Result> => {
      // After a deadlock each statement would commit by itself, and after the end it would join another message's.
      if (this.#state !== "failed" && !this.#session.fatalError) return this.#execute(sql, run);
      await Promise.resolve();
      result.catch(() => undefined);
      throw new Error(ENDED, { cause: this.#session.fatalError });
    };
    const answer = this.#running.size === 0 ? start() : this.#last.then(start);
    const result: Promise<Result> = answer.finally(() => this.#running.delete(result));
    this.#last = answer.catch(() => undefined);
    this.#running.add(result);
    return result;
  };

  async #execute<Result>(sql: string, run: () => Promise<Result>): Promise<Result> {
    const session = this.#session;
    let suspect = !PLAIN.test(sql);
    if (suspect && !session.control.enforced && !this.#recordUndone) await this.#undoRecord();
    if (this.#state === "failed") throw new Error(ENDED);
    const since = performance.now();
    try {
      const ended = run();
      this.current = { since, ended };
      return await ended;
    } catch (error) {
      suspect = true;
      this.#noteError(sql, error);
      throw error;
    } finally {
      this.current = undefined;
      const tookMs = performance.now() - since;
      this.#statementsMs += tookMs;
      this.#hadSlowStatement ||= tookMs > SLOW_STATEMENT_MS;
      if (suspect && !session.fatalError && (this.#state as string) !== "failed") await this.#checkAfter(sql);
    }
  }

  async #checkAfter(sql: string): Promise<void> {
    if (this.#suspects.push(sql) > MAX_SUSPECTS) this.#suspects.shift();
    if (await this.#session.control.isOpen(this.#session)) return;
    this.#suspects.splice(0, Infinity, sql);
    this.#session.fatalError ??= this.endedError();
  }

  #noteError(sql: string | undefined, error: unknown): void {
    if (this.#session.dialect.classify(error) !== "ended") return this.#session.noteError(error);
    if (sql) this.#suspects.splice(0, Infinity, sql);
    this.#session.fatalError ??= this.endedError(error);
  }

  /** Where the server would allow an early commit, the record is written last, so that it never stands alone. */
  async #undoRecord(): Promise<void> {
    this.#recordUndone = true;
    try {
      await this.#record.undo();
      await this.#session.control.mark?.(this.#session);
    } catch (error) {
      throw (this.#session.fatalError ??= error) as Error;
    }
  }

  async #checkMark(): Promise<void> {
    const session = this.#session;
    if (!session.fatalError && !(await session.control.hasMark?.(session))) session.fatalError ??= this.endedError();
  }

  #refuseLate(sql: string): Promise<never> {
    // After a failure the message runs again, so nothing is missing.
    if (this.#state === "returned" && !this.#cutShort)
      this.#onLate(new Error(`The handler did not await ${JSON.stringify(sql.slice(0, 200))}`));
    this.#cutShort = true;
    const refusal = Promise.reject(new Error(ENDED));
    refusal.catch(() => undefined);
    return refusal;
  }
}
