import { failedAttempts } from "../core/headers.ts";
import {
  type FailureReason,
  HandlerTimeoutError,
  LeaseLostError,
  PermanentError,
  StoreError,
  toError,
  UnusableError,
} from "../core/errors.ts";
import type { Outcome, Reporter } from "../core/events.ts";
import type { GuardRun, Job } from "../core/guard.ts";
import { readKey } from "../core/keys.ts";
import type { Message, Unchecked } from "../core/message.ts";
import { payloadHash } from "../core/records.ts";
import { backoffMs, pause } from "../core/timing.ts";
import { Call } from "./handler-call.ts";
import type { RetryRouter } from "./retry-router.ts";
import type { Plan } from "./options.ts";
import { type Received, Task } from "./task.ts";

export type AnyHandler = (input: Unchecked, context: never) => unknown;

export interface WorkerParts {
  plan: Plan;
  run: GuardRun<object>;
  handler: AnyHandler;
  failures: RetryRouter;
  reporter: Reporter;
  /** Aborts when the consumer starts to close. */
  stopping: AbortSignal;
}

const PROCESSED: Outcome = { status: "processed" };
/** A handler that keeps outlasting its lease, as by blocking the event loop, is charged in the end. */
const MAX_FREE_LEASE_LOSSES = 5;

/** The consume loop: takes deliveries through the guard and the handler, and settles each by its outcome. */
export class Worker {
  readonly #parts: WorkerParts;
  readonly #waiting: Task[] = [];
  readonly #running = new Set<Task[]>();
  #moving = 0;
  #scheduled = false;
  #interruption: Error | undefined;
  #onIdle: (() => void) | undefined;

  constructor(parts: WorkerParts) {
    this.#parts = parts;
  }

  receive(received: Received): void {
    try {
      const message = this.#parts.plan.read(received.delivery);
      if (!(message instanceof Promise)) return this.#admit(received, message);
      message.then((read) => this.#admit(received, read)).catch((error) => this.#unreadable(received, error));
    } catch (error) {
      this.#unreadable(received, error);
    }
  }

  /** Resolves when no handler runs and no copy awaits its confirm. */
  idle(): Promise<void> {
    return new Promise((resolve) => {
      this.#onIdle = resolve;
      this.#checkIdle();
    });
  }

  /** Aborts the running handlers. Their messages go back to the queue, and are charged no attempt. */
  interrupt(): void {
    const reason = (this.#interruption = new Error("The consumer is closing"));
    for (const tasks of this.#running) for (const { call } of tasks) call?.giveUp(reason);
  }

  #admit(received: Received, message: Message): void {
    const { guard, key, detectConflicts } = this.#parts.plan;
    const text = guard.keyless && !key ? "" : readKey(message, key);
    const hash = detectConflicts ? payloadHash(message.content) : undefined;
    this.#enqueue(new Task(received, message, text, hash, this.#leaseLost));
  }

  #unreadable(received: Received, thrown: unknown): void {
    const error = toError(thrown);
    void this.#fail(received, reasonOf(error), error);
  }

  #enqueue(task: Task): void {
    this.#waiting.push(task);
    if (this.#scheduled) return;
    this.#scheduled = true;
    // Either way the socket's whole read is in by then, and a lone message waits for nothing.
    if (this.#parts.plan.batches) setImmediate(this.#pump);
    else queueMicrotask(this.#pump);
  }

  readonly #pump = (): void => {
    const { plan, stopping } = this.#parts;
    this.#scheduled = false;
    while (this.#waiting.length > 0 && this.#running.size < plan.concurrency && !stopping.aborted) {
      const tasks = this.#take();
      if (tasks.length === 0) continue;
      this.#running.add(tasks);
      void this.#attempt(tasks).then(() => {
        this.#running.delete(tasks);
        if (!this.#scheduled) this.#pump();
        this.#checkIdle();
      });
    }
  };

  /** The next batch, without deliveries that the broker has taken back. */
  #take(): Task[] {
    const { batches, batchSize } = this.#parts.plan;
    if (!batches) {
      const task = this.#waiting.shift();
      return task?.from.live ? [task] : [];
    }
    const keys = new Set<string>();
    return this.#waiting.splice(0, batchSize).filter((task) => {
      if (!task.from.live) return false;
      if (task.key === "" || keys.size < keys.add(task.key).size) return true;
      // It is a duplicate only once its twin has succeeded, which the guard will know next time.
      void this.#hold(task);
      return false;
    });
  }

  /** One pass through the guard. Never rejects. */
  async #attempt(tasks: Task[]): Promise<void> {
    let error: Error | undefined;
    try {
      await this.#parts.run(tasks, this.#callHandler);
    } catch (thrown) {
      error = toError(thrown);
    }

    const failed: Task[] = [];
    for (const task of tasks) {
      if (task.verdict) this.#applyVerdict(task, task.verdict);
      else if (!error && task.call?.succeeded) this.#settle(task, PROCESSED);
      else failed.push(task);
    }
    if (failed.length === 0 || this.#interruption) return;
    error ??= new Error("The guard gave no verdict, and did not run the handler to a successful end");

    const lostLease = failed.find((task) => task.lostLease)?.lostLease;
    if (error instanceof StoreError) {
      this.#parts.reporter.storeError(this.#parts.plan.queue, error);
      for (const task of failed) void this.#hold(task);
    } else if (lostLease && failed.every(({ leasesLost }) => leasesLost <= MAX_FREE_LEASE_LOSSES)) {
      for (const task of failed) this.#applyVerdict(task, { status: "busy", layer: lostLease });
    } else if (failed.length > 1) {
      // Halving finds the message at fault, and only a message that fails alone is charged.
      for (const task of failed) task.reset();
      const half = Math.ceil(failed.length / 2);
      for (const part of [failed.slice(0, half), failed.slice(half)]) {
        if (!this.#parts.stopping.aborted && part.every(({ from }) => from.live)) await this.#attempt(part);
        else for (const task of part) void this.#hold(task);
      }
    } else {
      for (const task of failed) void this.#fail(task, reasonOf(error), error);
    }
  }

  readonly #callHandler = (jobs: Job[], context: object): Promise<void> => {
    const { plan, handler, reporter } = this.#parts;
    const tasks = jobs as Task[];
    if (tasks.length === 0) return Promise.resolve();
    if (this.#interruption) return Promise.reject(this.#interruption);
    if (tasks.some(({ lostLease }) => lostLease)) {
      return Promise.reject(new LeaseLostError("The lease ran out before the handler could start"));
    }
    if (tasks.some(({ used }) => used)) return this.#reread(tasks).then(() => this.#callHandler(jobs, context));
    const call = new Call();
    for (const task of tasks) {
      task.call = call;
      task.used = true;
    }
    const input = plan.batches ? tasks.map(({ message }) => message) : tasks[0]?.message;
    if (!reporter.wants("handled")) return call.run(handler, input, context, plan.timeoutMs);

    const started = performance.now();
    return call.run(handler, input, context, plan.timeoutMs).finally(() => {
      reporter.emit("handled", { queue: plan.queue, messages: tasks.length, durationMs: performance.now() - started });
    });
  };

  /** A handler that runs again, as after a deadlock, must not see what its first run did to the body. */
  async #reread(tasks: Task[]): Promise<void> {
    for (const task of tasks) {
      if (task.used) task.message = await this.#parts.plan.read(task.delivery);
      task.used = false;
    }
  }

  #applyVerdict(task: Task, verdict: NonNullable<Job["verdict"]>): void {
    switch (verdict.status) {
      case "duplicate":
      case "stale":
        return this.#settle(task, verdict);
      case "busy":
        if (!task.reportedBusy) this.#report(task, verdict);
        task.reportedBusy = true;
        return void this.#hold(task);
      case "too-early":
      case "conflict":
        return void this.#fail(task, verdict.status, new Error(verdict.detail));
    }
  }

  /** Keeps a delivery unacknowledged and offers it again later. A requeue would spin, and count against its limit. */
  async #hold(task: Task): Promise<void> {
    task.reset();
    await pause(backoffMs(task.holds++, 20, 1000), this.#parts.stopping);
    this.#enqueue(task);
  }

  async #fail(received: Received, reason: FailureReason, error: Error): Promise<void> {
    this.#moving++;
    const outcome = await this.#parts.failures.move(received, reason, error, this.#parts.stopping);
    if (outcome) this.#settle(received, outcome);
    this.#moving--;
    this.#checkIdle();
  }

  #settle(received: Received, outcome: Outcome): void {
    this.#report(received, outcome);
    received.from.ack(received.delivery);
  }

  #report({ delivery, key }: Received, outcome: Outcome): void {
    const { plan, reporter } = this.#parts;
    if (!reporter.wants("outcome")) return;
    reporter.emit("outcome", {
      queue: plan.queue,
      key: key || undefined,
      messageId: delivery.properties.messageId as string | undefined,
      attempt: failedAttempts(delivery) + 1,
      redelivered: delivery.fields.redelivered,
      ...outcome,
    });
  }

  readonly #leaseLost = ({ key }: Task, layer: string): void => {
    this.#parts.reporter.emit("leaseLost", { queue: this.#parts.plan.queue, key: key || undefined, layer });
  };

  #checkIdle(): void {
    if (this.#running.size === 0 && this.#moving === 0) this.#onIdle?.();
  }
}

function reasonOf(error: Error): FailureReason {
  if (error instanceof UnusableError) return error.reason;
  if (error instanceof PermanentError) return "permanent";
  return error instanceof HandlerTimeoutError ? "timeout" : "handler-error";
}
