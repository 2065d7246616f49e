import type { Message as Delivery } from "amqplib";
import { LeaseLostError } from "../core/errors.ts";
import type { Job, Verdict } from "../core/guard.ts";
import type { Message } from "../core/message.ts";
import type { Call } from "./handler-call.ts";
import type { Subscription } from "../broker/subscription.ts";

/** A delivery and the subscription that alone can settle it. */
export interface Received {
  readonly delivery: Delivery;
  readonly from: Subscription;
  readonly key?: string;
}

/** The consumer's side of a job. */
export class Task implements Job, Received {
  readonly delivery: Delivery;
  readonly from: Subscription;
  message: Message;
  /** A handler has had `message`, and may have changed its body. */
  used = false;
  readonly key: string;
  readonly payloadHash: string | undefined;
  readonly #onLeaseLost: (task: Task, layer: string) => void;
  verdict: Verdict | undefined;
  /** The handler's latest call for it, in this pass through the guards. */
  call: Call | undefined;
  /** The layer whose lease was lost in this pass. */
  lostLease: string | undefined;
  /** How often it has been held back. */
  holds = 0;
  leasesLost = 0;
  reportedBusy = false;

  constructor(
    { delivery, from }: Received,
    message: Message,
    key: string,
    payloadHash: string | undefined,
    onLeaseLost: (task: Task, layer: string) => void,
  ) {
    this.delivery = delivery;
    this.from = from;
    this.message = message;
    this.key = key;
    this.payloadHash = payloadHash;
    this.#onLeaseLost = onLeaseLost;
  }

  get abandoned(): boolean {
    return this.call?.abandoned ?? false;
  }

  loseLease(layer: string): void {
    this.lostLease = layer;
    this.leasesLost++;
    this.#onLeaseLost(this, layer);
    this.call?.abort(new LeaseLostError(`The ${layer} lease ran out, and another worker may have the message`));
  }

  /** Clears what the last pass through the guards left. */
  reset(): void {
    this.verdict = this.call = this.lostLease = undefined;
  }
}
