import { setTimeout as sleep } from "node:timers/promises";
import type { Driver, SpareConnection } from "./dialect.ts";
import { isDisconnection, StatementTimeoutError } from "./errors.ts";

const TICK_MS = 250;
/** Silence is counted in ticks and not in time, so that a handler that blocks the event loop is not taken for an outage. */
const SILENT_TICKS = 3;
const SPARE_TIMEOUT_MS = 5000;

export interface Watched {
  readonly startedAt: number;
  /** Called at every tick, to keep the transaction from timing out on the server. */
  keepAlive(now: number): void;
}

/**
 * Watches the server while handlers are slow, on a connection outside the pool, which those handlers may have filled.
 * It tells a handler that is slow by itself from one whose server was silent. With no slow handler it sends nothing.
 */
export class Monitor {
  readonly #driver: Driver;
  readonly #watched = new Set<Watched>();
  #timer: NodeJS.Timeout | undefined;
  #spare: SpareConnection | undefined;
  #spareUsers = 0;
  #probe: Promise<void> | undefined;
  #unansweredTicks = 0;
  #silentAt = -Infinity;

  constructor(driver: Driver) {
    this.#driver = driver;
  }

  add(run: Watched): void {
    this.#watched.add(run);
    this.#start();
  }

  delete(run: Watched): void {
    this.#watched.delete(run);
  }

  /** Whether the server is silent now, or has been since `time`. */
  async wasSilentSince(time: number): Promise<boolean> {
    this.#start();
    const probe = this.#ask();
    while (this.#probe === probe && this.#silentAt < time) await Promise.race([probe, sleep(TICK_MS)]);
    return this.#silentAt >= time;
  }

  /** Runs statements outside the pool. Returns undefined if the driver has no such connection. */
  async onSpare<Result>(work: (spare: SpareConnection) => Promise<Result>): Promise<Result | undefined> {
    const spare = (this.#spare ??= this.#driver.openSpare?.());
    if (!spare) return undefined;
    this.#start();
    this.#spareUsers++;
    let timer: NodeJS.Timeout | undefined;
    try {
      return await new Promise<Result>((resolve, reject) => {
        timer = setTimeout(() => reject(new StatementTimeoutError("no answer")), SPARE_TIMEOUT_MS).unref();
        work(spare).then(resolve, reject);
      });
    } catch (error) {
      if (this.#spare === spare) this.#closeSpare();
      throw error;
    } finally {
      clearTimeout(timer);
      this.#spareUsers--;
    }
  }

  #start(): void {
    this.#timer ??= setInterval(() => this.#tick(), TICK_MS).unref();
  }

  #tick(): void {
    const now = performance.now();
    if (this.#probe && ++this.#unansweredTicks >= SILENT_TICKS) this.#silentAt = now;
    for (const run of this.#watched) {
      run.keepAlive(now);
      if (now - run.startedAt > 2 * TICK_MS) void this.#ask();
    }
    if (this.#watched.size > 0 || this.#probe || this.#spareUsers > 0) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
    this.#closeSpare();
  }

  #ask(): Promise<void> {
    if (this.#probe) return this.#probe;
    const ping = (connection: Pick<SpareConnection, "read">): Promise<unknown> => connection.read("SELECT 1");
    const asked = this.#driver.openSpare ? this.onSpare(ping) : this.#driver.use(ping);
    this.#unansweredTicks = 0;
    return (this.#probe = asked
      // A refusal, such as "too many connections", is an answer.
      .catch((error: unknown) => isDisconnection(error) && (this.#silentAt = performance.now()))
      .then(() => void (this.#probe = undefined)));
  }

  #closeSpare(): void {
    this.#spare?.close();
    this.#spare = undefined;
  }
}
