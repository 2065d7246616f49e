import { DAY_MS } from "../core/limits.ts";

const MAX_KEYS = 100_000;

/**
 * Broker keys of publishes that failed. A dedup exchange may remember such a key though no queue has the message, so
 * the caller's next try must go without it.
 */
export class FailedPublishKeys {
  readonly #until = new Map<string, number>();
  #allUntil = 0;

  add(key: string, windowMs: number): void {
    // An unknown or endless window still has to end, or one long outage would switch deduplication off for good.
    this.#until.set(key, performance.now() + (windowMs > 0 && windowMs < Infinity ? 2 * windowMs : DAY_MS));
    if (this.#until.size <= MAX_KEYS) return;
    // Forgetting a key could lose its message, so distrust every key for as long as the forgotten ones would have lasted.
    for (const until of this.#until.values()) this.#allUntil = Math.max(this.#allUntil, until);
    this.#until.clear();
  }

  has(key: string): boolean {
    if (this.#until.size === 0 && this.#allUntil === 0) return false;
    return performance.now() < Math.max(this.#allUntil, this.#until.get(key) ?? 0);
  }

  /** A copy is stored now, so the exchange's memory of the key is true. */
  delete(key: string): void {
    if (this.#until.size > 0) this.#until.delete(key);
  }
}
