const MIN_POLL_MS = 4;
/** The wait between polls is this share of the time since a row was added. */
const BACKOFF = 1 / 16;
const MAX_EXPECTED = 1000;

/**
 * When to ask the table next. The kit cannot see the commit of a caller's own transaction, so it polls quickly after
 * an add, and more slowly for as long as the row does not appear.
 */
export class PollSchedule {
  readonly #maxMs: number;
  /** When each row was added, by message id, oldest first. */
  readonly #expected = new Map<string, number>();
  #polledAt = -Infinity;
  #dueAt = Infinity;

  constructor(maxMs: number) {
    this.#maxMs = maxMs;
  }

  /** A row that this process added may be in the table. */
  get expectsRows(): boolean {
    return this.#intervalMs() < this.#maxMs;
  }

  /** Zero or less when it is time to poll. */
  get waitMs(): number {
    return Math.min(this.#polledAt + this.#intervalMs(), this.#dueAt) - performance.now();
  }

  expect(messageId: string): void {
    this.#expected.delete(messageId);
    this.#expected.set(messageId, performance.now());
    if (this.#expected.size > MAX_EXPECTED) this.#expected.delete(this.#expected.keys().next().value as string);
  }

  found(messageId: string): void {
    if (this.#expected.size > 0) this.#expected.delete(messageId);
  }

  /** The table has said that its next row is due in `dueInMs`. */
  polled(dueInMs: number): void {
    this.#polledAt = performance.now();
    this.#dueAt = this.#polledAt + dueInMs;
  }

  #intervalMs(): number {
    const sinceAddMs = performance.now() - ([...this.#expected.values()].at(-1) ?? -Infinity);
    return Math.min(Math.max(sinceAddMs * BACKOFF, MIN_POLL_MS), this.#maxMs);
  }
}
