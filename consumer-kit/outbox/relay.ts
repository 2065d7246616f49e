import { randomInt } from "node:crypto";
import { StoreError } from "../core/errors.ts";
import { backoffMs, endsWithin, pause } from "../core/timing.ts";
import { claimRows, renewClaim, settleRows } from "../stores/outbox-claims.ts";
import type { OutboxTable } from "../stores/outbox-table.ts";
import { InFlight } from "./in-flight.ts";
import { PollSchedule } from "./poll-schedule.ts";
import { type BrokerParts, RowSender } from "./row-sender.ts";

export interface RelayOptions {
  /** How long a relay that has died or frozen keeps its rows. The others take over at their next poll. Default: 10,000. */
  leaseMs?: number;
  /** How often an idle relay looks for the rows of other processes. Default: 1,000. */
  pollMs?: number;
}

const BATCH_ROWS = 1000;
const BATCH_BYTES = 8 * 2 ** 20;
/** How often the relay records results while other rows are in flight, or checks on a broker that is down. */
const BUSY_WAIT_MS = 50;

/**
 * Publishes the rows of one table. Each step is a short transaction that records results, renews claims and claims
 * more rows. The broker's confirms arrive between the steps. A crash at any point leaves claimed rows in the table,
 * with their try counted, and any relay resends them when the lease ends.
 */
export class Relay {
  readonly table: OutboxTable;
  /** The database's name in hex, once it has answered. */
  database: string | undefined;
  /** The table may not exist. The relay then rests until a row is added. */
  optional: boolean;
  readonly #broker: BrokerParts;
  readonly #leaseMs: number;
  readonly #sender: RowSender;
  readonly #inFlight: InFlight;
  readonly #schedule: PollSchedule;
  readonly #stopped = new AbortController();
  readonly #running: Promise<void>;
  readonly #flushes: { resolve: () => void; reject: (error: unknown) => void }[] = [];
  #batchRows = BATCH_ROWS;
  /** Rows are probably due, so the next step claims without polling first. */
  #hasWork = false;
  #closing = false;
  #nudged = false;
  #endWait: (() => void) | undefined;

  constructor(table: OutboxTable, broker: BrokerParts, { leaseMs, pollMs }: Required<RelayOptions>, optional: boolean) {
    this.table = table;
    this.optional = optional;
    this.#broker = broker;
    this.#leaseMs = leaseMs;
    this.#sender = new RowSender(broker);
    this.#inFlight = new InFlight(this.#sender, leaseMs, () => this.#nudge());
    this.#schedule = new PollSchedule(pollMs);
    this.#running = this.#run();
  }

  /** A transaction with rows has committed. */
  wake(): void {
    this.optional = false;
    this.#hasWork = true;
    this.#nudge();
  }

  /** A row was added in a transaction that may commit soon. */
  expect(messageId: string): void {
    this.optional = false;
    this.#schedule.expect(messageId);
    this.#nudge();
  }

  /** Resolves when no row is due or in flight. Rejects if the database fails. */
  flush(): Promise<void> {
    if (this.#closing) return Promise.reject(new Error("The kit is closed"));
    return new Promise((resolve, reject) => {
      this.#flushes.push({ resolve, reject });
      this.#nudge();
    });
  }

  /** Claims once more for this process's last commits, and gives back whatever is not stored within `left("work")`. */
  async close(left: (step: "work" | "guards") => number): Promise<void> {
    this.#closing = true;
    this.#hasWork ||= this.#schedule.expectsRows;
    this.#nudge();
    // Without a broker nothing can be sent, and the rows are safe in the table.
    await endsWithin(this.#broker.transport.up ? left("work") : 0, this.#running);
    this.#inFlight.stopped = true;
    await Promise.all([this.#sender.close(0), endsWithin(left("guards"), this.#running)]);
    this.#stopped.abort();
    this.#nudge();
    for (const { reject } of this.#flushes.splice(0)) reject(new Error("The kit is closed"));
  }

  get #mayClaim(): boolean {
    return this.#broker.transport.up && this.#inFlight.hasRoom && !this.#inFlight.stopped;
  }

  async #run(): Promise<void> {
    const { signal } = this.#stopped;
    let failures = 0;
    while (!signal.aborted) {
      this.#nudged = false;
      try {
        await this.#step();
        failures = 0;
      } catch (error) {
        if (signal.aborted || (this.#closing && this.#inFlight.idle)) return;
        await this.#recover(error, failures++);
        continue;
      }
      if (this.#closing && this.#inFlight.idle && !(this.#hasWork && this.#mayClaim)) return;
      const busyMs = this.#mayClaim && this.#inFlight.idle ? Infinity : BUSY_WAIT_MS;
      if (!this.#mayClaim) await this.#wait(busyMs);
      else if (!this.#hasWork) await this.#wait(Math.min(busyMs, this.#schedule.waitMs));
    }
  }

  async #step(): Promise<void> {
    const flushes = this.#inFlight.idle ? this.#flushes.length : 0;
    if (!this.#closing && this.#mayClaim && !this.#hasWork && (flushes > 0 || this.#schedule.waitMs <= 0)) {
      const { waitMs, database } = await this.table.poll();
      this.database = database;
      this.optional = false;
      this.#schedule.polled(waitMs);
      if (waitMs <= 0) this.#hasWork = true;
      else for (const { resolve } of this.#flushes.splice(0, flushes)) resolve();
    }

    const startedAt = performance.now();
    const leaseMs = this.#leaseMs;
    const results = [...this.#inFlight.results];
    const ageing = [...this.#inFlight.claims].filter(({ renewedAt }) => startedAt - renewedAt > leaseMs / 3);
    // Deleting a row lets the next one of its order key go.
    const claims = this.#mayClaim && (this.#hasWork || (!this.#closing && results.some(({ orderKey }) => orderKey)));
    if (!claims && results.length === 0 && ageing.length === 0) return;
    if (claims) this.#hasWork = false;

    const token = randomInt(1, 2 ** 48 - 1);
    const claimed = await this.table.exclusively(leaseMs, async (sql) => {
      await settleRows(sql, results);
      for (const { token, rows } of ageing) if (rows.size > 0) await renewClaim(sql, token, [...rows.keys()], leaseMs);
      if (!claims) return undefined;
      return claimRows(sql, { claim: token, leaseMs, maxRows: this.#batchRows, maxBytes: BATCH_BYTES });
    });
    this.#inFlight.results.splice(0, results.length);
    // A claim that had run out may be another relay's by now, so its remaining rows stay unsent.
    for (const claim of ageing) if (startedAt - claim.renewedAt < leaseMs) claim.renewedAt = startedAt;
    // The next poll says when the refused rows are due, and whether a flush is done.
    if (this.#flushes.length > 0 || results.some(({ status }) => status !== "stored")) this.#schedule.polled(0);
    if (!claimed) return;

    const ids = claimed.sequences.flatMap((sequence) => sequence.ids);
    this.#hasWork ||= claimed.more && !this.#closing;
    // With large bodies, looking at a whole batch to take a few would be wasteful.
    this.#batchRows = Math.min(2 * (claimed.cut ? ids.length : this.#batchRows), BATCH_ROWS);
    if (ids.length === 0) return;
    const rows = await this.table.read(ids);
    for (const { messageId } of rows) this.#schedule.found(messageId);
    const claim = { token, renewedAt: startedAt, rows: new Map(rows.map((row) => [row.id, row])) };
    this.#inFlight.start(claim, claimed.sequences);
  }

  async #recover(error: unknown, failures: number): Promise<void> {
    const kind = this.table.store.dialect.classify(error instanceof StoreError ? error.cause : error);
    const absent = kind === "setup" && this.optional;
    for (const { resolve, reject } of this.#flushes.splice(0)) (absent ? resolve : reject)(error);
    if (absent) return this.#wait(Infinity);
    const remedy = kind === "setup" ? ". Create its tables with `oncemq up` or schemaSql()" : "";
    this.#broker.reporter.problem(`The outbox relay cannot use its database${remedy}`, error);
    this.#schedule.polled(0);
    const waitMs = backoffMs(failures, 100, 3000);
    await (this.#closing ? pause(waitMs, this.#stopped.signal) : this.#wait(waitMs, () => this.#closing));
  }

  #nudge(): void {
    this.#nudged = true;
    this.#endWait?.();
  }

  /** Waits for `ms`, or for a nudge at which `isReady` holds. */
  async #wait(ms: number, isReady = (): boolean => true): Promise<void> {
    if (ms <= 0 || (this.#nudged && isReady())) return;
    let timer: NodeJS.Timeout | undefined;
    await new Promise<void>((resolve) => {
      this.#endWait = () => void (isReady() && resolve());
      if (ms < Infinity) timer = setTimeout(resolve, Math.ceil(ms));
    });
    clearTimeout(timer);
    this.#endWait = undefined;
  }
}
