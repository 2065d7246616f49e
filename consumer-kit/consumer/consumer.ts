import { setMaxListeners } from "node:events";
import { isOutage, SubscribeTimeoutError, type Subscription, type SubscriptionEvents } from "../broker/subscription.ts";
import type { Transport } from "../broker/transport.ts";
import { describe } from "../core/errors.ts";
import type { Reporter } from "../core/events.ts";
import type { Assurance, GuardOutbox } from "../core/guard.ts";
import { backoffMs, endsWithin, pause } from "../core/timing.ts";
import type { Clients } from "../stores/clients.ts";
import { CloseDeadline, type CloseOptions } from "./deadline.ts";
import { guardHost } from "./guard-host.ts";
import type { AnyHandler } from "./handler-runner.ts";
import type { Plan } from "./options.ts";
import { RetryRouter } from "./retry-router.ts";
import { reportStalls } from "./stalls.ts";
import { Worker } from "./worker.ts";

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
  outbox: GuardOutbox | undefined;
  reporter: Reporter;
  onClosed(): void;
}

/** How long guards may take to write their last records, once the handlers have ended. */
const MAX_GUARD_CLEANUP_MS = 2000;
/**
 * A quorum queue's leader that is being replaced never answers a subscribe, and the broker waits 65 seconds for it.
 * The consumer tries a new channel sooner. It waits longer each time, so that a slow broker still gets through.
 */
const SUBSCRIBE_TIMEOUT_MS = { first: 5000, max: 20_000 };

/** A consumer's life: opening its guard, staying subscribed, and draining. */
export class QueueConsumer implements Consumer {
  readonly queue: string;
  readonly assurance: Assurance;
  readonly #plan: Plan;
  readonly #parts: ConsumerParts;
  readonly #router: RetryRouter;
  readonly #stopping = new AbortController();
  readonly #closed = new AbortController();
  readonly #background = new Set<Promise<unknown>>();
  #worker: Worker | undefined;
  #subscription: Subscription | undefined;
  #subscribeTimeoutMs = SUBSCRIBE_TIMEOUT_MS.first;
  #closing: Promise<void> | undefined;

  constructor(plan: Plan, parts: ConsumerParts) {
    this.queue = plan.queue;
    this.assurance = plan.guard.assurance;
    this.#plan = plan;
    this.#parts = parts;
    this.#router = new RetryRouter(plan, parts.publishing, parts.reporter, this.#stopping.signal);
    setMaxListeners(0, this.#stopping.signal, this.#closed.signal); // Each message that waits adds a listener.
  }

  get ready(): boolean {
    return this.#subscription?.live === true && !this.#stopping.signal.aborted;
  }

  async start(handler: AnyHandler): Promise<void> {
    try {
      const plan = this.#plan;
      const { reporter } = this.#parts;
      const host = guardHost(plan, this.#parts, this.#closed.signal, this.#background);
      const run = await plan.guard.open(host);
      if (this.#stopping.signal.aborted) return;
      this.#worker = new Worker({ plan, host, run, handler, router: this.#router, reporter });
      reportStalls(plan, this.#worker.settlement, reporter, this.#closed.signal);
      await this.#subscribe().catch((cause: Error) => {
        if (isOutage(cause)) return void this.#resubscribe(cause);
        throw new Error(`Cannot consume queue "${this.queue}": ${describe(cause)}`, { cause });
      });
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  async close(options: CloseOptions = {}): Promise<void> {
    return this.closeBy(new CloseDeadline(options));
  }

  closeBy(deadline: CloseDeadline): Promise<void> {
    return (this.#closing ??= this.#drain(deadline));
  }

  async #subscribe(): Promise<void> {
    const events: SubscriptionEvents = {
      delivery: (delivery, from) => this.#worker?.receive(delivery, from),
      ended: (cause) => {
        this.#worker?.dropReturned();
        void this.#resubscribe(cause);
      },
    };
    const { prefetch, type, keepsChannel } = this.#plan;
    const timeoutMs = this.#subscribeTimeoutMs;
    const subscription = await this.#parts.consuming
      .subscribe(this.queue, { prefetch, type, keepsChannel, timeoutMs }, events)
      .catch((error: unknown) => {
        if (error instanceof SubscribeTimeoutError)
          this.#subscribeTimeoutMs = Math.min(2 * timeoutMs, SUBSCRIBE_TIMEOUT_MS.max);
        throw error;
      });
    this.#subscribeTimeoutMs = SUBSCRIBE_TIMEOUT_MS.first;
    if (this.#stopping.signal.aborted) return subscription.close(0);
    this.#subscription = subscription;
    this.#parts.reporter.emit("subscription", { queue: this.queue, active: true });
  }

  async #resubscribe(cause: unknown): Promise<void> {
    const { signal } = this.#stopping;
    if (!signal.aborted) this.#parts.reporter.emit("subscription", { queue: this.queue, active: false });
    for (let tries = 0; !signal.aborted; tries++) {
      if (cause !== undefined) {
        this.#parts.reporter.problem(`The consumer of queue "${this.queue}" is not subscribed`, cause);
        await pause(backoffMs(tries, 100, 2000), signal);
        if (signal.aborted) return;
      }
      try {
        return await this.#subscribe();
      } catch (error) {
        cause = error;
      }
    }
  }

  async #drain(deadline: CloseDeadline): Promise<void> {
    if (this.ready) this.#parts.reporter.emit("subscription", { queue: this.queue, active: false });
    this.#stopping.abort();
    // On a single-active-consumer queue, a cancel would start the next consumer while our handlers still run.
    if (!this.#plan.orderBy) this.#subscription?.cancel();
    const idle = this.#worker?.stop() ?? Promise.resolve();
    if (!(await endsWithin(deadline.left("work"), idle))) this.#worker?.interrupt();
    this.#closed.abort();
    const cleanedUp = idle.then(() => Promise.all(this.#background));
    await endsWithin(Math.min(deadline.left("guards"), MAX_GUARD_CLEANUP_MS), cleanedUp);
    const timeoutMs = deadline.left("channels");
    await Promise.all([this.#subscription?.close(timeoutMs), this.#router.close(timeoutMs)]);
    this.#worker?.settlement.forgetAll();
    this.#parts.onClosed();
  }
}
