import { type FailureReason, HandlerTimeoutError, PermanentError, UnusableError } from "../core/errors.ts";
import type { Outcome, Reporter } from "../core/events.ts";
import { backoffMs } from "../core/timing.ts";
import type { Dispatcher } from "./dispatcher.ts";
import type { Plan } from "./options.ts";
import type { RetryRouter } from "./retry-router.ts";
import type { Task } from "./task.ts";

export interface SettlementParts {
  plan: Plan;
  dispatcher: Dispatcher;
  router: RetryRouter;
  reporter: Reporter;
  /** No copy awaits its confirm. */
  idle(): void;
}

/** How long a busy message keeps its place in a full prefetch, before it moves to the back of its queue. */
const MAX_BUSY_MS = 2000;

/** Carries out what was decided for a delivery: an acknowledgement, another pass, a retry or parking. */
export class Settlement {
  /** The deliveries that are neither acknowledged nor known to be back in their queue. */
  readonly unsettled = new Set<Task>();
  /** How many deliveries have been acknowledged. */
  acknowledged = 0;
  /** How many copies await their confirms. */
  copying = 0;
  readonly #parts: SettlementParts;

  constructor(parts: SettlementParts) {
    this.#parts = parts;
  }

  acknowledge(task: Task, outcome: Outcome | undefined): void {
    if (outcome) this.#report(task, outcome);
    task.from.ack(task.delivery);
    this.acknowledged++;
    this.#parts.dispatcher.finish(task);
    this.forget(task, outcome);
  }

  forget(task: Task, outcome?: Outcome): void {
    if (!this.unsettled.delete(task)) return;
    const { queue, interceptors } = this.#parts.plan;
    for (const { settled } of interceptors) settled?.(queue, task.delivery, outcome);
  }

  /** Call it when the consumer has closed. */
  forgetAll(): void {
    for (const task of this.unsettled) this.forget(task);
  }

  /** Offers the task again soon, and charges no attempt. */
  hold(task: Task, busyLayer?: string): void {
    if (busyLayer !== undefined && task.busySince === undefined) {
      task.busySince = performance.now();
      this.#report(task, { status: "busy", layer: busyLayer });
    }
    const delay = (): void => this.#parts.dispatcher.delay(task, backoffMs(task.holds++, 20, 1000));
    if (busyLayer !== undefined && this.#blocksQueue(task)) void this.renew(task).then((renewed) => renewed || delay());
    else delay();
  }

  /** Busy messages that fill the prefetch keep the broker from delivering unrelated ones. */
  #blocksQueue({ orderKey, busySince = Infinity }: Task): boolean {
    const full = this.unsettled.size >= this.#parts.plan.prefetch;
    return full && orderKey === undefined && performance.now() - busySince >= MAX_BUSY_MS;
  }

  /** Charges an attempt. The message is retried after its next delay, or parked if it has none or cannot succeed. */
  async fail(task: Task, error: Error): Promise<void> {
    const reason = reasonOf(error);
    const { plan, dispatcher, router } = this.#parts;
    const inPlace = plan.orderBy !== undefined;
    // With `orderBy`, a message whose order key could not be read has no place to keep.
    const final =
      (error instanceof PermanentError && reason !== "too-early") || (inPlace && task.orderKey === undefined);
    const delay = final ? undefined : plan.retry.delays[task.attempt - 1];
    if (delay && inPlace) {
      this.#report(task, { status: "retried", reason, error, delayMs: delay.delayMs });
      task.retriesInPlace++;
      task.used = true;
      return dispatcher.delay(task, plan.skipDelays ? 0 : delay.delayMs);
    }
    await this.#whileCopying(async () => {
      const outcome = await router.move(task, reason, error, delay);
      if (outcome) this.acknowledge(task, outcome);
      else dispatcher.delay(task, 0); // The delivery is back in its queue, or the consumer is closing: it does not run.
    });
  }

  /** Replaces the delivery by a copy at the back of its queue, and says whether that worked. */
  renew(task: Task): Promise<boolean> {
    return this.#whileCopying(async () => {
      const renewed = await this.#parts.router.renew(task);
      if (renewed) this.acknowledge(task, undefined);
      return renewed;
    });
  }

  async #whileCopying<T>(work: () => Promise<T>): Promise<T> {
    this.copying++;
    try {
      return await work();
    } finally {
      if (--this.copying === 0) this.#parts.idle();
    }
  }

  #report(task: Task, outcome: Outcome): void {
    const { plan, reporter } = this.#parts;
    if (!reporter.wants("outcome")) return;
    const { delivery, key, attempt } = task;
    reporter.emit("outcome", {
      queue: plan.queue,
      key: key || undefined,
      messageId: delivery.properties.messageId as string | undefined,
      attempt,
      redelivered: delivery.fields.redelivered,
      ...outcome,
    });
  }
}

function reasonOf(error: Error): FailureReason {
  if (error instanceof UnusableError) return error.reason;
  if (error instanceof PermanentError) return "permanent";
  return error instanceof HandlerTimeoutError ? "timeout" : "handler-error";
}
