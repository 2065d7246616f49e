import type { EventEmitter } from "node:events";
import { describe, type FailureReason, type PublishError, type StoreError } from "./errors.ts";

/** What became of a delivery. `busy` means that it is held, and that another outcome follows. */
export type Outcome =
  | { status: "processed" }
  | { status: "duplicate" | "stale" | "busy"; layer: string }
  | { status: "retried"; reason: FailureReason; error: Error; delayMs: number }
  | { status: "parked"; reason: FailureReason; error: Error };

export type OutcomeEvent = Outcome & {
  queue: string;
  /** Absent when the key could not be read, or the guard needs none. */
  key: string | undefined;
  messageId: string | undefined;
  attempt: number;
  redelivered: boolean;
};

export type PublishResult =
  /**
   * Confirmed. A quorum queue with `dedupe` confirms a duplicate too, so there it means that this copy or an earlier one
   * is stored. With `unroutable`, the topology has no binding for it, and an alternate exchange kept it.
   */
  | { status: "stored"; messageId: string; unroutable: boolean }
  /** A dedup queue holds another copy, or a dedup exchange has seen one. */
  | { status: "duplicate"; messageId: string; layer: "queue" | "exchange" };

export interface KitEvents {
  /** Emitted synchronously once the outcome is durable, and before the delivery is acknowledged. */
  outcome: [OutcomeEvent];
  /** A handler ended, in either way. */
  handled: [{ queue: string; messages: number; durationMs: number }];
  published: [PublishResult & { exchange: string; routingKey: string }];
  publishFailed: [{ exchange: string; routingKey: string; error: PublishError }];
  leaseLost: [{ queue: string; key: string | undefined; layer: string }];
  storeError: [{ queue: string; messageId?: string; error: StoreError }];
  /** A consumer gained or lost its subscription. */
  subscription: [{ queue: string; active: boolean }];
  /** A consumer holds messages and has finished none for `stallMs`, or has recovered from that. */
  stall: [{ queue: string; stalled: boolean; held: number }];
  /** The publisher's or the consumers' connection to RabbitMQ is back, or a broker alarm has ended. */
  reconnected: [{ connection: string }];
  /** Trouble that the kit is working around: a lost connection, a broker alarm, a copy that cannot be parked. */
  problem: [Error];
}

const WARNING_INTERVAL_MS = 60_000;

/** Emits the kit's events. A listener that throws cannot leave a delivery unsettled, and no trouble is silent. */
export class Reporter {
  readonly #emitter: EventEmitter;
  readonly #warnedAt = new Map<string, number>();

  constructor(emitter: EventEmitter) {
    this.#emitter = emitter;
  }

  /** Lets a hot path skip building an event that nobody would see. */
  wants(name: keyof KitEvents): boolean {
    return this.#emitter.listenerCount(name) > 0;
  }

  emit<Name extends keyof KitEvents>(name: Name, event: KitEvents[Name][0]): void {
    try {
      this.#emitter.emit(name, event);
    } catch (error) {
      this.#warn("listener", `A listener for "${name}" threw: ${describe(error)}`);
    }
  }

  problem(what: string, cause: unknown): void {
    const error = new Error(`${what}: ${describe(cause)}`, { cause });
    if (this.wants("problem")) this.emit("problem", error);
    else this.#warn(what, error.message);
  }

  storeError(queue: string, error: StoreError, messageId?: string): void {
    if (this.wants("storeError")) this.emit("storeError", { queue, messageId, error });
    else this.#warn(error.store, error.message);
  }

  #warn(subject: string, message: string): void {
    const now = performance.now();
    if (now - (this.#warnedAt.get(subject) ?? -Infinity) < WARNING_INTERVAL_MS) return;
    this.#warnedAt.set(subject, now);
    process.emitWarning(message, "OncemqWarning");
  }
}
