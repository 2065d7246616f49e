import type { Row } from "../../core/database.ts";
import { StoreError } from "../../core/errors.ts";
import type { BeginOptions, Dialect, Driver, Refused, Sql } from "./dialect.ts";
import { Monitor } from "./monitor.ts";
import { plainSql, Session } from "./session.ts";
import { Slots } from "./slots.ts";

export const DEFAULT_TIMEOUT_MS = 60_000;
export const DEFAULT_IDLE_TIMEOUT_MS = 120_000;

/** One pool or ORM, shared by every guard and relay that uses it. */
export class SqlStore<Tx = unknown> {
  readonly dialect: Dialect;
  readonly driver: Driver<Tx>;
  readonly slots: Slots;
  readonly monitor: Monitor;
  readonly #refused: Refused = new Set();

  constructor(driver: Driver<Tx>) {
    this.dialect = driver.dialect;
    this.driver = driver;
    this.slots = new Slots(driver.size);
    this.monitor = new Monitor(driver);
  }

  /** Runs the kit's statements in a transaction of the caller's, or in a handler's `tx`. Errors pass unchanged. */
  within(tx: Tx): Sql {
    return plainSql(this.dialect, this.driver.within(tx));
  }

  /** Lends a connection, when it is the turn of `owner`. */
  session<Result>(owner: object, timeoutMs: number, work: (session: Session<Tx>) => Promise<Result>): Promise<Result> {
    const { dialect, driver } = this;
    return this.slots.run(owner, () =>
      driver.use((held) => work(new Session(dialect, held, dialect.control(held, this.#refused), timeoutMs))),
    );
  }

  /** Runs one query that takes no lock, in as few round trips as the library allows. Any failure is a `StoreError`. */
  query(sql: string, timeoutMs: number): Promise<Row[]> {
    return this.session(this, timeoutMs, async (session) => {
      const { connection } = session;
      const chained = connection.inTransaction && !connection.ownedByOrm;
      if (chained) connection.inTransaction = false;
      try {
        const rows = await session.read(sql);
        // With `autocommit=0` the query has begun a transaction, whose snapshot the next user must not get.
        if (chained || connection.serverInTransaction?.()) await session.write("COMMIT");
        return rows;
      } catch (error) {
        await session.abort();
        throw new StoreError(this.dialect.name, error);
      }
    });
  }

  /** Runs a short transaction of the kit's own, once. Any failure is a `StoreError`, with the server's error as its cause. */
  transaction<Result>(
    work: (sql: Sql) => Promise<Result>,
    options: Partial<BeginOptions> & { timeoutMs?: number } = {},
  ): Promise<Result> {
    return this.session(this, options.timeoutMs ?? DEFAULT_TIMEOUT_MS, async (session) => {
      try {
        await session.begin({ lockWaitMs: 5000, idleTimeoutMs: DEFAULT_IDLE_TIMEOUT_MS, ...options });
        const result = await work(session);
        await session.commit(false);
        return result;
      } catch (error) {
        await session.abort();
        throw error instanceof StoreError ? error : new StoreError(this.dialect.name, error);
      }
    });
  }
}
