import { setImmediate } from "node:timers/promises";
import { addTrackers } from "../core/publish-options.ts";

/** Notes whether anyone has awaited it. */
class WatchedPromise<Value> extends Promise<Value> {
  static override readonly [Symbol.species] = Promise;
  awaited = false;

  override then<A, B>(...handlers: Parameters<typeof Promise.prototype.then<A, B>>): Promise<A | B> {
    this.awaited = true;
    return super.then(...handlers);
  }
}

/** The outbox rows that one handler adds. Its transaction waits for those that it does not await, and fails with them. */
export class HandlerAdds {
  /** The `database` or the pool that the transaction belongs to. */
  readonly source: object;
  readonly #tx: object;
  readonly #onAdd: () => void;
  readonly #pending = new Set<Promise<unknown>>();
  readonly #failures: { error: unknown; isHandled: () => boolean }[] = [];
  #returned = false;
  ended = false;

  constructor(source: object, tx: object, onAdd: () => void) {
    this.source = source;
    this.#onAdd = onAdd;
    this.#tx = tx;
  }

  /** Nothing, unless `tx` is a running handler's. */
  static of(tx: unknown): HandlerAdds | undefined {
    return addTrackers.get(tx as object) as HandlerAdds | undefined;
  }

  async during(handler: () => Promise<void>): Promise<void> {
    addTrackers.set(this.#tx, this);
    try {
      await handler();
      this.#returned = true;
      // A turn of the event loop shows whether another add follows.
      while (this.#pending.size > 0) await Promise.all(this.#pending).then(() => setImmediate());
      for (const { error, isHandled } of this.#failures) if (!isHandled()) throw error;
    } finally {
      this.ended = true;
      this.#forgetIfDone();
    }
  }

  track<Value>(add: Promise<Value>): Promise<Value> {
    this.#onAdd();
    const watched = new WatchedPromise<Value>((resolve) => resolve(add));
    watched.catch(() => undefined);
    watched.awaited = false;
    const done: Promise<unknown> = add
      .catch((error: unknown) => {
        const late = this.#returned;
        this.#failures.push({ error, isHandled: () => watched.awaited && !late });
      })
      .then(() => (this.#pending.delete(done), this.#forgetIfDone()));
    this.#pending.add(done);
    return watched;
  }

  /** An adapter may use the same `tx` object for a later transaction. */
  #forgetIfDone(): void {
    if (this.ended && this.#pending.size === 0 && addTrackers.get(this.#tx) === this) addTrackers.delete(this.#tx);
  }
}
