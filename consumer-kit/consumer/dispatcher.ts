import type { Plan } from "./options.ts";
import type { Task } from "./task.ts";

export interface DispatcherEvents {
  /** Takes one task or one batch through the guards. Never rejects. */
  run(tasks: Task[]): Promise<void>;
  /** The broker has taken this task's delivery back, and the dispatcher has forgotten the task. */
  dropped(task: Task): void;
  /** No task is running. */
  idle(): void;
}

/** Decides which waiting delivery starts next, by the limits on concurrency, batch size and order. */
export class Dispatcher {
  readonly running = new Set<Task[]>();
  readonly #plan: Plan;
  readonly #events: DispatcherEvents;
  /** Tasks that wait only for a free handler. */
  readonly #ready: Task[] = [];
  readonly #delayed = new Map<Task, NodeJS.Timeout>();
  /** The unfinished tasks of each order key, in delivery order. Only the first may be ready, delayed or running. */
  readonly #lines = new Map<string, Task[]>();
  #scheduled = false;
  #stopped = false;

  constructor(plan: Plan, events: DispatcherEvents) {
    this.#plan = plan;
    this.#events = events;
  }

  /** Call it in delivery order. */
  add(task: Task): void {
    if (task.orderKey !== undefined) {
      const line = this.#lines.get(task.orderKey);
      if (line) return void line.push(task);
      this.#lines.set(task.orderKey, [task]);
    }
    this.#offer(task);
  }

  /** Runs a task again later. It stays unacknowledged and keeps its place: a requeue would lose the order, and spin. */
  delay(task: Task, ms: number): void {
    task.reset();
    if (!task.from.live) return this.#drop(task);
    if (this.#stopped) return;
    const timer = setTimeout(() => {
      this.#delayed.delete(task);
      this.#offer(task);
    }, ms);
    this.#delayed.set(task, timer);
  }

  /** Lets the next task of a finished task's order key start. */
  finish(task: Task): void {
    if (task.orderKey === undefined) return;
    const line = this.#lines.get(task.orderKey);
    if (line?.[0] !== task) return;
    line.shift();
    if (line[0]) this.#offer(line[0]);
    else this.#lines.delete(task.orderKey);
  }

  /** The task and those that wait behind it. */
  lineOf({ orderKey }: Task): Task[] {
    return (orderKey !== undefined && this.#lines.get(orderKey)) || [];
  }

  /** Sorts the line of a task that has ended its pass by version, and offers the lowest. */
  giveWay(task: Task): void {
    task.reset();
    const [lowest] = this.lineOf(task).sort((a, b) => Number((a.version ?? 0n) - (b.version ?? 0n)));
    this.#offer(lowest ?? task);
  }

  /** Call it when a subscription has ended, so that redelivered messages do not wait for the delays of its tasks. */
  dropReturned(): void {
    for (const [task, timer] of this.#delayed) {
      if (task.from.live) continue;
      clearTimeout(timer);
      this.#delayed.delete(task);
      this.#drop(task);
    }
  }

  /** Starts no more tasks, except those that the broker might park if they went back to the queue. */
  stop(): void {
    this.#stopped = true;
    for (const timer of this.#delayed.values()) clearTimeout(timer);
    this.#delayed.clear();
  }

  /** Whether a task is running, or is about to start. */
  get busy(): boolean {
    return this.running.size > 0 || this.#scheduled;
  }

  #offer(task: Task): void {
    this.#ready.push(task);
    if (this.#scheduled) return;
    this.#scheduled = true;
    // Either way, all deliveries of the socket's current read have arrived by then, and a lone one waits for nothing.
    if (this.#plan.batches) setImmediate(this.#start);
    else queueMicrotask(this.#start);
  }

  #drop(task: Task): void {
    this.finish(task);
    this.#events.dropped(task);
  }

  readonly #start = (): void => {
    this.#scheduled = false;
    while (this.#ready.length > 0 && this.running.size < this.#plan.concurrency) {
      const tasks = this.#take();
      if (tasks.length === 0) continue;
      this.running.add(tasks);
      void this.#events.run(tasks).then(() => {
        this.running.delete(tasks);
        if (!this.#scheduled) this.#start();
      });
    }
    if (!this.busy) this.#events.idle();
  };

  /** The next task or batch. */
  #take(): Task[] {
    const tasks: Task[] = [];
    const keys = this.#plan.batches ? new Set<string>() : undefined;
    while (tasks.length < this.#plan.batchSize && !tasks[0]?.runsAlone) {
      const task = this.#ready[0];
      if (!task || (task.runsAlone && tasks.length > 0)) break;
      this.#ready.shift();
      if (!task.from.live) this.#drop(task);
      else if (task.recalled) continue;
      // A second message with one key is a duplicate only if the first succeeds, which the guard knows next time.
      else if (keys && task.key !== "" && keys.size === keys.add(task.key).size) this.delay(task, 20);
      else tasks.push(task);
    }
    return tasks;
  }
}
