import { setMaxListeners } from "node:events";
import type { Transport } from "../broker/transport.ts";
import { describe } from "../core/errors.ts";
import type { Reporter } from "../core/events.ts";
import type { Assurance } from "../core/guard.ts";
import { requireInteger } from "../core/limits.ts";
import type { Clients } from "../stores/clients.ts";
import { backoffMs, endsWithin, pause } from "../core/timing.ts";
import { guardHost } from "./guard-host.ts";
import { RetryRouter } from "./retry-router.ts";
import type { Plan } from "./options.ts";
import type { Subscription } from "../broker/subscription.ts";
import { type AnyHandler, Worker } from "./worker.ts";

export interface CloseOptions {
  /** How long running handlers, and then unconfirmed publishes, may take to end. Default: 25,000. */
  timeoutMs?: number;
}

export const closeTimeoutMs = ({ timeoutMs = 25_000 }: CloseOptions): number =>
  requireInteger("timeoutMs", timeoutMs, 0);

export interface Consumer<Promised extends Assurance = Assurance> {
  readonly queue: string;
  /** What its guard promises. */
  readonly assurance: Promised;
  /** Whether it is subscribed now. */
  readonly ready: boolean;
  /** Stops deliveries and waits for running handlers. Messages that have not started go back to the queue. */
  close(options?: CloseOptions): Promise<void>;
}

export interface ConsumerParts {
  consuming: Transport;
  /** Copies go over the publishing connection, so that a broker alarm never blocks acknowledgements. */
  publishing: Transport;
  clients: Clients;
  reporter: Reporter;
  onClosed(): void;
}

/** Time for aborted handlers to end, and for their guards to clean up. */
const CLEANUP_MS = 2000;

/** A consumer's life: opening its guard, staying subscribed, and draining. */
export class QueueConsumer implements Consumer {
  readonly queue: string;
  readonly assurance: Assurance;
  readonly #plan: Plan;
  readonly #parts: ConsumerParts;
  readonly #failures: RetryRouter;
  readonly #stopping = new AbortController();
  readonly #closed = new AbortController();
  readonly #background = new Set<Promise<unknown>>();
  #worker: Worker | undefined;
  #subscription: Subscription | undefined;
  #closing: Promise<void> | undefined;

  constructor(plan: Plan, parts: ConsumerParts) {
    this.queue = plan.queue;
    this.assurance = plan.guard.assurance;
    this.#plan = plan;
    this.#parts = parts;
    this.#failures = new RetryRouter(parts.publishing, plan.retry, plan.queue, parts.reporter);
    setMaxListeners(0, this.#stopping.signal, this.#closed.signal); // Every held message listens.
  }

  get ready(): boolean {
    return this.#subscription?.live === true && !this.#stopping.signal.aborted;
  }

  async start(handler: AnyHandler): Promise<void> {
    try {
      const run = await this.#plan.guard.open(
        guardHost(this.#plan, this.#parts, this.#closed.signal, this.#background),
      );
      const { reporter } = this.#parts;
      const stopping = this.#stopping.signal;
      this.#worker = new Worker({ plan: this.#plan, run, handler, failures: this.#failures, reporter, stopping });
      await this.#subscribe().catch((cause: unknown) => {
        // A queue that exists, on a node that is down, is an outage to sit out and not a mistake.
        if (/down or inaccessible|stopped by supervisor|has crashed|timed? ?out/.test(describe(cause)))
          return void this.#resubscribe(cause);
        throw new Error(`Cannot consume queue "${this.queue}": ${describe(cause)}`, { cause });
      });
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  async close(options: CloseOptions = {}): Promise<void> {
    return (this.#closing ??= this.#drain(closeTimeoutMs(options)));
  }

  async #subscribe(): Promise<void> {
    const subscription = await this.#parts.consuming.subscribe(this.queue, this.#plan.prefetch, {
      delivery: (delivery, from) => this.#worker?.receive({ delivery, from }),
      ended: (cause) => void this.#resubscribe(cause),
    });
    if (this.#stopping.signal.aborted) return subscription.close();
    this.#subscription = subscription;
    this.#parts.reporter.emit("subscription", { queue: this.queue, active: true });
  }

  async #resubscribe(cause: unknown): Promise<void> {
    const { signal } = this.#stopping;
    if (!signal.aborted) this.#parts.reporter.emit("subscription", { queue: this.queue, active: false });
    for (let tries = 0; !signal.aborted; tries++) {
      this.#parts.reporter.problem(`The consumer of queue "${this.queue}" is not subscribed`, cause);
      await pause(backoffMs(tries, 100, 2000), signal);
      if (signal.aborted) return;
      try {
        return await this.#subscribe();
      } catch (error) {
        cause = error;
      }
    }
  }

  async #drain(timeoutMs: number): Promise<void> {
    if (this.ready) this.#parts.reporter.emit("subscription", { queue: this.queue, active: false });
    this.#stopping.abort();
    this.#subscription?.cancel();
    const idle = this.#worker?.idle() ?? Promise.resolve();
    if (!(await endsWithin(timeoutMs, idle))) this.#worker?.interrupt();
    this.#closed.abort();
    await endsWithin(
      CLEANUP_MS,
      idle.then(() => Promise.all(this.#background)),
    );
    await Promise.all([this.#subscription?.close(), this.#failures.close()]);
    this.#parts.onClosed();
  }
}
