/** How long after a lock timeout the line is taken to hold many messages that wait for the same lock. */
const CONGESTED_MS = 5000;

/**
 * Lets as many transactions run as the pool has connections. The others wait here, in one line for each consumer,
 * and the lines take turns. So a consumer whose handlers are stuck does not keep the others from the pool.
 */
export class Slots {
  readonly #lines = new Map<object, (() => void)[]>();
  #free: number;
  #congestedUntil = 0;
  #newestNext = false;

  constructor(size: number) {
    this.#free = size;
  }

  get contested(): boolean {
    return this.#lines.size > 0;
  }

  /** Whether a transaction has timed out on a lock since `time`, or shortly before. */
  wasCongestedSince(time: number): boolean {
    return time < this.#congestedUntil;
  }

  /** Each line is then served from both ends, so that a new message does not wait for every older one to time out. */
  noteLockTimeout(): void {
    this.#congestedUntil = performance.now() + CONGESTED_MS;
  }

  async run<Result>(owner: object, work: () => Promise<Result>): Promise<Result> {
    if (this.#free > 0) this.#free--;
    else {
      const line = this.#lines.get(owner) ?? [];
      this.#lines.set(owner, line);
      await new Promise<void>((resolve) => line.push(resolve));
    }
    try {
      return await work();
    } finally {
      this.#passOn();
    }
  }

  #passOn(): void {
    const [first] = this.#lines;
    if (!first) return void this.#free++;
    const [owner, line] = first;
    this.#newestNext = !this.#newestNext && this.wasCongestedSince(performance.now());
    const next = this.#newestNext ? line.pop() : line.shift();
    // A line keeps its turn for one from each end.
    if (line.length === 0 || !this.#newestNext) this.#lines.delete(owner);
    if (line.length > 0) this.#lines.set(owner, line);
    next?.();
  }
}
