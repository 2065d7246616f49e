import type { Message as Delivery } from "amqplib";
import type { Subscription } from "../broker/subscription.ts";
import { RecalledError, StoreError, toError, UnusableError } from "../core/errors.ts";
import type { Outcome, Reporter } from "../core/events.ts";
import type { GuardHost, GuardRun, Verdict } from "../core/guard.ts";
import { dropStaleRetryHeaders } from "../core/headers.ts";
import { backoffMs } from "../core/timing.ts";
import { CrashDetector } from "./crashes.ts";
import { Dispatcher } from "./dispatcher.ts";
import { type AnyHandler, HandlerRunner } from "./handler-runner.ts";
import { Intake } from "./intake.ts";
import type { Plan } from "./options.ts";
import type { RetryRouter } from "./retry-router.ts";
import { Settlement } from "./settlement.ts";
import { Task, type TaskOwner } from "./task.ts";

export interface WorkerParts {
  plan: Plan;
  host: GuardHost;
  run: GuardRun<object>;
  handler: AnyHandler;
  router: RetryRouter;
  reporter: Reporter;
}

const PROCESSED: Outcome = { status: "processed" };
/** A lost lease does not use up an attempt. After this many on one message, it does. */
const MAX_FREE_LEASE_LOSSES = 5;
/** How long a message that is too early waits for its row to advance. */
const EARLY_WAIT_MS = 3000;

/** The consume loop: takes each delivery through the guard and the handler, and decides what follows. */
export class Worker {
  readonly settlement: Settlement;
  readonly #parts: WorkerParts;
  readonly #intake: Intake;
  readonly #dispatcher: Dispatcher;
  readonly #runner: HandlerRunner;
  readonly #crashes: CrashDetector;
  readonly #owner: TaskOwner = {
    stopped: false,
    leaseLost: ({ key }, layer) =>
      this.#parts.reporter.emit("leaseLost", { queue: this.#parts.plan.queue, key: key || undefined, layer }),
  };
  #onIdle: (() => void) | undefined;

  constructor(parts: WorkerParts) {
    const { plan, host, run, handler, router, reporter } = parts;
    const idle = this.#checkIdle;
    const dispatcher: Dispatcher = new Dispatcher(plan, {
      run: (tasks) => this.#start(tasks),
      dropped: (task) => this.settlement.forget(task),
      idle,
    });
    this.#parts = parts;
    this.#dispatcher = dispatcher;
    this.settlement = new Settlement({ plan, dispatcher, router, reporter, idle });
    this.#runner = new HandlerRunner(plan, run, handler, reporter);
    this.#crashes = new CrashDetector(host, run.starts);
    this.#intake = new Intake({ plan, dispatcher, settlement: this.settlement, crashes: this.#crashes });
  }

  receive(delivery: Delivery, from: Subscription): void {
    dropStaleRetryHeaders(delivery, this.#parts.plan.retry);
    const task = new Task(delivery, from, this.#owner);
    this.settlement.unsettled.add(task);
    this.#intake.receive(task);
  }

  /** Call it when a subscription has ended. */
  dropReturned(): void {
    this.#dispatcher.dropReturned();
  }

  /** Starts no more handlers. Resolves when none runs, and no copy awaits its confirm. */
  stop(): Promise<void> {
    this.#owner.stopped = true;
    this.#dispatcher.stop();
    this.#crashes.stop();
    return new Promise((resolve) => {
      this.#onIdle = resolve;
      this.#checkIdle();
    });
  }

  /** Aborts the running handlers. Their messages go back to the queue, and are charged no attempt. */
  interrupt(): void {
    const reason = (this.#runner.interruption = new Error("The consumer is closing"));
    for (const tasks of this.#dispatcher.running) for (const { call } of tasks) call?.giveUp(reason);
  }

  #start(tasks: Task[]): Promise<void> {
    const [first] = tasks;
    if (first?.crashId === undefined) return this.#pass(tasks);
    const park = (error: Error): Promise<void> => this.settlement.fail(first, error);
    return this.#crashes.watch(first.crashId, () => this.#passIfWanted(tasks), park);
  }

  /** For tasks that had to wait after their dispatch, during which the consumer or its channel may have closed. */
  async #passIfWanted(tasks: Task[]): Promise<void> {
    if (!tasks.some(({ recalled }) => recalled)) return this.#pass(tasks);
    for (const task of tasks) this.settlement.hold(task);
  }

  /** One pass through the guard and the handler. Never rejects. */
  async #pass(tasks: Task[]): Promise<void> {
    const { settlement } = this;
    let error: Error | undefined;
    try {
      await this.#runner.pass(tasks);
    } catch (thrown) {
      error = toError(thrown);
    }

    const failed: Task[] = [];
    for (const task of tasks) {
      if (task.verdict) this.#applyVerdict(task, task.verdict);
      else if (!error && task.call?.succeeded) settlement.acknowledge(task, PROCESSED);
      else failed.push(task);
    }
    if (failed.length === 0 || this.#runner.interruption) return;
    error ??= new Error("The guard gave no verdict, and did not run the handler to a successful end");

    const lostLease = failed.find((task) => task.lostLease)?.lostLease;
    if (error instanceof RecalledError) {
      for (const task of failed) settlement.hold(task);
    } else if (error instanceof StoreError) {
      this.#parts.reporter.storeError(this.#parts.plan.queue, error, failed[0]?.message.messageId);
      for (const task of failed) settlement.hold(task);
    } else if (lostLease && failed.every(({ leasesLost }) => leasesLost <= MAX_FREE_LEASE_LOSSES)) {
      for (const task of failed) settlement.hold(task, lostLease);
    } else if (failed.length > 1) {
      // Halving finds the message at fault, and only a message that fails alone is charged.
      for (const task of failed) task.reset();
      const half = Math.ceil(failed.length / 2);
      for (const part of [failed.slice(0, half), failed.slice(half)]) await this.#passIfWanted(part);
    } else {
      for (const task of failed) void settlement.fail(task, error);
    }
  }

  #applyVerdict(task: Task, verdict: Verdict): void {
    switch (verdict.status) {
      case "duplicate":
      case "stale":
        return this.settlement.acknowledge(task, verdict);
      case "busy":
        return this.settlement.hold(task, verdict.layer);
      case "too-early":
      case "conflict":
        if (verdict.status === "too-early" && this.#waitForEarlierVersion(task, verdict.rowVersion)) return;
        return void this.settlement.fail(task, new UnusableError(verdict.status, verdict.detail));
    }
  }

  /**
   * The consumers of a queue share a row's versions, so the versions before this one may be with another. Schedules
   * the task's next pass at no charge while the row advances, or says false.
   */
  #waitForEarlierVersion(task: Task, rowVersion: unknown): boolean {
    const { version } = task;
    if (version === undefined) return false;
    const line = this.#dispatcher.lineOf(task);
    if (line.some((other) => other.version !== undefined && other.version < version)) {
      // The retries of several consumers come back mixed, and each further retry would mix them again.
      if (task.attempt > 1) this.#dispatcher.giveWay(task);
      return task.attempt > 1;
    }
    if (!task.gap || task.gap.rowVersion !== rowVersion) {
      task.gap = { rowVersion, since: performance.now() };
      task.holds = 0;
    }
    if (performance.now() - task.gap.since >= EARLY_WAIT_MS) {
      // The later versions have waited for the same gap.
      for (const other of line) other.gap = task.gap;
      return false;
    }
    this.#dispatcher.delay(task, backoffMs(task.holds++, 5, 200));
    return true;
  }

  readonly #checkIdle = (): void => {
    if (this.#onIdle && !this.#dispatcher.busy && this.settlement.copying === 0) this.#onIdle();
  };
}
