import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import { describe, StoreError, toError, UnusableError } from "../../core/errors.ts";
import type { GuardHost, Job } from "../../core/guard.ts";
import { requireInteger } from "../../core/limits.ts";
import type { Pool, PoolConnection } from "../../core/peers.ts";
import { backoffMs } from "../../core/timing.ts";
import { MISCONFIGURED } from "../clients.ts";

/** The handler's side of the transaction. The kit commits it, and it refuses statements once the handler has ended. */
export type Transaction = Pick<PoolConnection, "query" | "execute">;

export interface MysqlOptions {
  /** A `mysql2/promise` pool. Default: the kit's. */
  pool?: Pool;
  /** One of the kit's own statements that takes longer counts as an outage. Default: 60,000. */
  timeoutMs?: number;
}

export const DUPLICATE_ENTRY = 1062;
const DEADLOCK = 1213;
const LOCK_WAIT_TIMEOUT = 1205;
const PACKET_TOO_LARGE = 1153;
/** Too many connections, shutting down, read-only (three ways), killed, idle for too long, disk or table full. */
const OUTAGES = new Set([1040, 1053, 1290, 1792, 1836, 1927, 4031, 1021, 1114]);
/** Access denied; and "plugin is not loaded", which MySQL 8.4 answers at random to a user that does not exist. */
const LOGIN_ERRORS = new Set([1045, 1524]);
/** No privilege (three ways), no such database (two ways), table or column. */
const SETUP_ERRORS = new Set([1044, 1142, 1143, 1046, 1049, 1146, 1054]);

const MAX_CONTENDED_TRIES = 5;
/** A handler whose connection breaks this often is taken to be the cause, and is charged. */
const MAX_BROKEN_CONNECTIONS = 5;
/** A connection goes back to its pool after this many transactions in a row, so that the pool's other users get it. */
const MAX_CHAINED = 32;

export const errnoOf = (error: unknown): number => (error as { errno?: number } | null)?.errno ?? 0;
const isContention = (error: unknown): boolean => [DEADLOCK, LOCK_WAIT_TIMEOUT].includes(errnoOf(error));

function isOutage(error: unknown): boolean {
  const { fatal, code } = (error ?? {}) as { fatal?: boolean; code?: string };
  if (errnoOf(error) === PACKET_TOO_LARGE) return false;
  return fatal === true || code === "PROTOCOL_SEQUENCE_TIMEOUT" || OUTAGES.has(errnoOf(error));
}

const ROWS = { rowsAsArray: true, supportBigNumbers: true };

type CallbackStatement = (statement: object | string, done: (error: Error | null, result: unknown) => void) => void;

/** One open transaction, as a guard sees it. */
export class Session {
  readonly #connection: PoolConnection;
  readonly #timeoutMs: number;
  /** An error after which the transaction cannot be trusted, kept in case the handler swallows or wraps it. */
  fatalError: unknown;
  reachedHandler = false;
  /** A statement to run after the commit or the rollback. */
  cleanup: string | undefined;

  constructor(connection: PoolConnection, timeoutMs: number) {
    this.#connection = connection;
    this.#timeoutMs = timeoutMs;
  }

  /** Runs a statement of the kit's. Values go as parameters, so the server's quoting mode does not matter. */
  run<Result>(sql: string, values?: unknown[]): Promise<Result> {
    // The promise wrapper would capture a stack for each statement, which takes a tenth of a message's time.
    const core = this.#connection.connection as unknown as Record<keyof Transaction, CallbackStatement>;
    return new Promise((resolve, reject) => {
      const done = (error: Error | null, result?: unknown): void => {
        clearTimeout(timer);
        if (!error) return resolve(result as Result);
        if (isContention(error) || isOutage(error)) this.fatalError ??= error;
        reject(error);
      };
      // mysql2's own timer outlives a connection that breaks, and would keep the process alive after `close()`.
      const timer = setTimeout(() => {
        done(Object.assign(new Error(`no answer in ${this.#timeoutMs} ms`), { code: "PROTOCOL_SEQUENCE_TIMEOUT" }));
      }, this.#timeoutMs);
      try {
        if (values) core.execute({ sql, values, ...ROWS }, done);
        else core.query(sql.startsWith("SELECT") ? { sql, ...ROWS } : sql, done);
      } catch (error) {
        done(toError(error));
      }
    });
  }

  /** Inserts a row, and refuses a key that its column turns into another, as an integer column does with "007". */
  async insert(table: string, column: string, key: string, others: Record<string, unknown> | undefined): Promise<void> {
    const row = { ...others, [column]: key };
    const columns = Object.keys(row).map((name) => identifier("A column", name));
    const marks = columns.map(() => "?");
    await this.run(`INSERT INTO ${table} (${columns.join(", ")}) VALUES (${marks.join(", ")})`, Object.values(row));
    const name = identifier("A column", column);
    const [stored] = await this.run<[string][]>(`SELECT CAST(${name} AS CHAR) FROM ${table} WHERE ${name} = ?`, [key]);
    if (stored?.[0] !== key) {
      throw new UnusableError("conflict", `Column ${name} does not store ${JSON.stringify(key)} as it is`);
    }
  }

  /** Lends the transaction to the handler. */
  async runHandler(use: (tx: Transaction) => Promise<void>): Promise<void> {
    let [ended, failed, cutShort] = [false, false, false];
    let last: Promise<unknown> = Promise.resolve();
    const running = new Set<Promise<unknown>>();
    const refuse = (): Promise<never> =>
      Promise.reject(new Error("This message's transaction has ended", { cause: this.fatalError }));
    // After a deadlock each statement would commit by itself, and after the end it would join another message's.
    const send = (method: keyof Transaction, args: unknown[]): Promise<unknown> =>
      failed || this.fatalError
        ? refuse()
        : (this.#connection[method] as (...args: unknown[]) => Promise<unknown>)(...args);
    const guarded =
      (method: keyof Transaction) =>
      (...args: unknown[]): Promise<unknown> => {
        if (ended) return ((cutShort = true), refuse());
        // Statements wait their turn here, because mysql2 would send the next one whatever became of the last.
        const answer =
          running.size === 0 ? send(method, args) : last.then(send.bind(undefined, method, args.map(snapshot)));
        const result: Promise<unknown> = answer.then(
          (value) => (running.delete(result), value),
          (error: unknown) => {
            running.delete(result);
            if (isContention(error) || isOutage(error)) this.fatalError ??= error;
            throw error;
          },
        );
        last = answer.catch(() => undefined);
        running.add(result);
        return result;
      };
    this.reachedHandler = true;
    try {
      await use({ query: guarded("query"), execute: guarded("execute") } as Transaction);
      ended = true;
      // Statements that the handler forgot to await, and a turn of the event loop to see whether others follow them.
      if (running.size > 0) await Promise.all(running).then(() => setImmediate());
    } catch (error) {
      ended = failed = true;
      void Promise.allSettled(running);
      throw error;
    }
    if (this.fatalError) throw this.fatalError as Error;
    if (cutShort) throw new Error("The handler returned while it still had statements to run. Await each one");
  }
}

/** A waiting statement's arguments as they are now, since the handler may reuse them for its next one. */
function snapshot(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(snapshot);
  if (!value || Object.getPrototypeOf(value) !== Object.prototype) return value;
  return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, snapshot(item)]));
}

interface Borrowed {
  connection: PoolConnection;
  /** How many transactions it has run since it left the pool. Past the first, the next one is already open. */
  chained: number;
}

/** Runs a guard's transactions: retries contention, tells outages from failures, and never reuses a doubtful connection. */
export class Transactions {
  readonly pool: Pool;
  readonly timeoutMs: number;
  readonly #layer: string;
  readonly #broken = new WeakMap<Job, number>();
  readonly #waiting: { resolve: (borrowed: Borrowed) => void; reject: (error: unknown) => void }[] = [];
  #requested = 0;

  constructor(pool: Pool, timeoutMs: number, layer: string) {
    this.pool = pool;
    this.timeoutMs = timeoutMs;
    this.#layer = layer;
  }

  /** Throws if `check` shows that the set-up is wrong. A server that is merely down is waited for. */
  static async open(
    host: GuardHost,
    options: MysqlOptions,
    layer: string,
    check: string,
    remedy: string,
  ): Promise<Transactions> {
    const timeout = requireInteger("timeoutMs", options.timeoutMs ?? 60_000);
    const pool = options.pool ?? (await host.mysql());
    if ("promise" in pool) throw new TypeError("The pool must come from mysql2/promise. Pass pool.promise()");
    try {
      await pool.query({ sql: check, timeout });
    } catch (cause) {
      const refusal = `Cannot use MySQL: ${describe(cause)}`;
      if (LOGIN_ERRORS.has(errnoOf(cause))) throw new Error(`${refusal}. Check the user and the password`, { cause });
      if (SETUP_ERRORS.has(errnoOf(cause))) throw new Error(`${refusal}. ${remedy}`, { cause });
      if (MISCONFIGURED.test(describe(cause))) throw new Error(refusal, { cause });
      host.storeError("mysql", cause);
    }
    return new Transactions(pool, timeout, layer);
  }

  /**
   * Runs `body` in a transaction and commits. A commit whose outcome is unknown is an outage: the message comes
   * again, and the guard's own row then says whether it went through.
   */
  async run(jobs: Job[], body: (session: Session) => Promise<void>): Promise<void> {
    for (let tries = 1; ; tries++) {
      const borrowed = await this.#borrow();
      const session = new Session(borrowed.connection, this.timeoutMs);
      try {
        if (borrowed.chained === 0) await session.run("BEGIN");
        await body(session);
        return await this.#commit(borrowed, session);
      } catch (thrown) {
        const abandoned = jobs.some((job) => job.abandoned);
        const error = abandoned ? thrown : (session.fatalError ?? thrown);
        const outage = !abandoned && isOutage(session.fatalError);
        await this.#rollBack(borrowed, session, abandoned || outage);
        if (outage)
          throw session.reachedHandler && this.#breaksConnections(jobs) ? error : new StoreError("mysql", error);
        if (abandoned || !isContention(session.fatalError)) throw error;
        if (tries >= MAX_CONTENDED_TRIES) {
          if (session.reachedHandler) throw error;
          for (const job of jobs) job.verdict ??= { status: "busy", layer: this.#layer };
          return;
        }
        await sleep(backoffMs(tries, 5, 200));
      }
    }
  }

  #breaksConnections(jobs: Job[]): boolean {
    for (const job of jobs) this.#broken.set(job, (this.#broken.get(job) ?? 0) + 1);
    return jobs.some((job) => (this.#broken.get(job) ?? 0) > MAX_BROKEN_CONNECTIONS);
  }

  /** Under load the commit also opens the next message's transaction, which saves that message a round trip. */
  async #commit({ connection, chained }: Borrowed, session: Session): Promise<void> {
    const chains = this.#waiting.length > 0 && chained < MAX_CHAINED && !session.cleanup;
    await session.run(chains ? "COMMIT AND CHAIN" : "COMMIT");
    const successor = chains ? this.#waiting.shift() : undefined;
    if (successor) successor.resolve({ connection, chained: chained + 1 });
    else await this.#giveBack(connection, session, chains ? "ROLLBACK" : session.cleanup);
  }

  async #rollBack({ connection }: Borrowed, session: Session, doubtful: boolean): Promise<void> {
    if (doubtful) connection.destroy();
    else await this.#giveBack(connection, session, "ROLLBACK", session.cleanup);
  }

  async #giveBack(connection: PoolConnection, session: Session, ...statements: (string | undefined)[]): Promise<void> {
    try {
      for (const sql of statements) if (sql) await session.run(sql);
      connection.release();
    } catch {
      connection.destroy(); // The server then rolls back and unlocks by itself.
    }
  }

  #borrow(): Promise<Borrowed> {
    return new Promise((resolve, reject) => {
      this.#waiting.push({ resolve, reject });
      // A waiter that was handed a connection has left its request behind for a later one.
      if (this.#requested >= this.#waiting.length) return;
      this.#requested++;
      this.pool.getConnection().then(
        (connection) => {
          this.#requested--;
          const waiter = this.#waiting.shift();
          if (waiter) waiter.resolve({ connection, chained: 0 });
          else connection.release();
        },
        (error) => {
          this.#requested--;
          this.#waiting.shift()?.reject(new StoreError("mysql", error));
        },
      );
    });
  }
}

/** Quotes a table or column name. A dot separates a database from its table. */
export function identifier(option: string, name: string): string {
  // A question mark would be taken for a parameter by mysql2's client-side formatting.
  if (typeof name !== "string" || !/^[^.?\0]+(\.[^.?\0]+)?$/.test(name)) {
    throw new TypeError(`${option} must be a MySQL name, but is ${JSON.stringify(name)}`);
  }
  return name.replace(/[^.]+/g, (part) => `\`${part.replaceAll("`", "``")}\``);
}
