import type { Message as Delivery } from "amqplib";
import type { Subscription } from "../broker/subscription.ts";
import { LeaseLostError } from "../core/errors.ts";
import type { Job, Verdict } from "../core/guard.ts";
import { failedAttempts } from "../core/headers.ts";
import type { Message } from "../core/message.ts";
import type { HandlerCall } from "./handler-call.ts";

export interface TaskOwner {
  /** The consumer has begun to close. */
  stopped: boolean;
  leaseLost(task: Task, layer: string): void;
}

/** One delivery, from its arrival until it is acknowledged or goes back to its queue. Guards see it as a `Job`. */
export class Task implements Job {
  readonly delivery: Delivery;
  /** The only subscription that can acknowledge the delivery. */
  readonly from: Subscription;
  readonly #owner: TaskOwner;
  /** Set when an earlier delivery of this message may have killed a process. It names the message's start counters. */
  crashId: string | undefined;
  /** Returning the delivery to its queue would bring it close to the broker's delivery limit. */
  nearDeliveryLimit = false;

  // These are set when the delivery has been decoded.
  message!: Message;
  key = "";
  payloadHash: string | undefined;
  /** Tasks with one order key run one at a time, in delivery order. */
  orderKey: string | undefined;
  /** The version that `versioned()` reads from the message. */
  version: bigint | undefined;

  // These describe the current pass through the guards.
  verdict: Verdict | undefined;
  call: HandlerCall | undefined;
  /** The layer whose lease was lost. */
  lostLease: string | undefined;

  /** A handler has had `message`, and may have changed its body. */
  used = false;
  /** Failures that were retried without a copy, and so are not counted in the delivery's headers. */
  retriesInPlace = 0;
  /** How often the task was held back at no charge. */
  holds = 0;
  leasesLost = 0;
  /** When a guard first found the task busy. */
  busySince: number | undefined;
  /** The version at which the row of a task that is too early stands still, and since when. */
  gap: { rowVersion: unknown; since: number } | undefined;

  constructor(delivery: Delivery, from: Subscription, owner: TaskOwner) {
    this.delivery = delivery;
    this.from = from;
    this.#owner = owner;
  }

  get attempt(): number {
    return failedAttempts(this.delivery) + this.retriesInPlace + 1;
  }

  get abandoned(): boolean {
    return this.call?.abandoned ?? false;
  }

  get recalled(): boolean {
    return !this.from.live || (this.#owner.stopped && !this.nearDeliveryLimit);
  }

  /** A task that may crash the process, or may wait for a lock, would take the rest of a batch with it. */
  get runsAlone(): boolean {
    return this.crashId !== undefined || this.busySince !== undefined;
  }

  loseLease(layer: string): void {
    this.lostLease = layer;
    this.leasesLost++;
    this.#owner.leaseLost(this, layer);
    this.call?.abort(new LeaseLostError(`The ${layer} lease ran out, and another worker may have the message`));
  }

  /** Clears what the last pass through the guards left. */
  reset(): void {
    this.verdict = this.call = this.lostLease = undefined;
  }
}
