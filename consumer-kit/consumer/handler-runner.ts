import { LeaseLostError, RecalledError } from "../core/errors.ts";
import type { Reporter } from "../core/events.ts";
import type { GuardRun, Job } from "../core/guard.ts";
import { intercept } from "../core/interceptor.ts";
import type { Message, Unchecked } from "../core/message.ts";
import { HandlerCall } from "./handler-call.ts";
import type { Plan } from "./options.ts";
import type { Task } from "./task.ts";
import { inTurn } from "./turns.ts";

export type AnyHandler = (input: Unchecked, context: never) => unknown;

/** Runs the guard, and the user's handler for the jobs that the guard lets through, each inside its interceptors. */
export class HandlerRunner {
  readonly #plan: Plan;
  readonly #guard: GuardRun<object>;
  readonly #handler: AnyHandler;
  readonly #reporter: Reporter;
  /** Set when `close()` has run out of time. No handler starts after that. */
  interruption: Error | undefined;

  constructor(plan: Plan, guard: GuardRun<object>, handler: AnyHandler, reporter: Reporter) {
    this.#plan = plan;
    this.#guard = guard;
    this.#reporter = reporter;
    const wrappers = plan.interceptors.flatMap((each) => each.handle ?? []);
    this.#handler =
      wrappers.length === 0
        ? handler
        : (input: Message | Message[], context) =>
            intercept(wrappers, { queue: plan.queue, messages: [input].flat() }, () => handler(input, context));
  }

  pass(tasks: Task[]): Promise<void> {
    const { queue, batches: batch, interceptors } = this.#plan;
    if (interceptors.length === 0) return this.#guard(tasks, this.#run);
    let next = async (): Promise<void> => this.#guard(tasks, this.#run);
    for (const { pass } of interceptors) {
      if (pass) next = pass.bind(undefined, { queue, batch, deliveries: tasks.map(({ delivery }) => delivery) }, next);
    }
    return next();
  }

  /** The `next` of the innermost guard. */
  readonly #run = (jobs: Job[], context: object): Promise<void> => {
    const tasks = jobs as Task[];
    if (tasks.length === 0) return Promise.resolve();
    if (tasks.some(({ used }) => used)) return this.#decodeAgain(tasks).then(() => this.#run(jobs, context));
    return inTurn(() => this.#call(tasks, context));
  };

  #call(tasks: Task[], context: object): Promise<void> {
    if (this.interruption) return Promise.reject(this.interruption);
    if (tasks.some(({ recalled }) => recalled)) return Promise.reject(new RecalledError());
    if (tasks.some(({ lostLease }) => lostLease)) {
      return Promise.reject(new LeaseLostError("The lease ran out before the handler could start"));
    }
    const { queue, batches, timeoutMs } = this.#plan;
    const call = new HandlerCall();
    for (const task of tasks) {
      task.call = call;
      task.used = true;
    }
    const input = batches ? tasks.map(({ message }) => message) : tasks[0]?.message;
    if (!this.#reporter.wants("handled")) return call.run(this.#handler, input, context, timeoutMs);

    const started = performance.now();
    return call.run(this.#handler, input, context, timeoutMs).finally(() => {
      this.#reporter.emit("handled", { queue, messages: tasks.length, durationMs: performance.now() - started });
    });
  }

  /** A handler that runs again, as after a deadlock, must not see what its first run did to the body. */
  async #decodeAgain(tasks: Task[]): Promise<void> {
    for (const task of tasks) {
      if (task.used) task.message = { ...(await this.#plan.read(task.delivery)), attempt: task.attempt };
      task.used = false;
    }
  }
}
