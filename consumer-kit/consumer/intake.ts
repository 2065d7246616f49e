import type { Message as Delivery } from "amqplib";
import { toError } from "../core/errors.ts";
import { HEADERS } from "../core/headers.ts";
import { readKey } from "../core/keys.ts";
import type { Message } from "../core/message.ts";
import { payloadHash } from "../core/records.ts";
import { type CrashDetector, crashIdOf } from "./crashes.ts";
import type { Dispatcher } from "./dispatcher.ts";
import type { Plan } from "./options.ts";
import type { Settlement } from "./settlement.ts";
import type { Task } from "./task.ts";

export interface IntakeParts {
  plan: Plan;
  dispatcher: Dispatcher;
  settlement: Settlement;
  crashes: CrashDetector;
}

/** A quorum queue counts returns, so its messages need no crash detection after a single restart. */
const RETURNS_TO_WATCH = 2;
/** A delivery is renewed once it has used this share of its queue's delivery limit. */
const RENEW_SHARE = 0.75;

/** Decodes deliveries, reads their keys, and hands them to the dispatcher, in delivery order where that matters. */
export class Intake {
  readonly #parts: IntakeParts;
  /** Ends when the earlier deliveries that a new one must not overtake have reached the dispatcher. */
  #earlier: Promise<void> | undefined;

  constructor(parts: IntakeParts) {
    this.#parts = parts;
  }

  receive(task: Task): void {
    const { plan, dispatcher } = this.#parts;
    const redelivered = task.delivery.fields.redelivered || isRenewed(task.delivery);
    let decoded: true | Promise<boolean>;
    try {
      decoded = redelivered ? this.#decodeRedelivered(task) : this.#decode(task);
      if (decoded === true && !this.#earlier) return dispatcher.add(task);
    } catch (error) {
      return this.#refuse(task, error);
    }

    const admitted: Promise<void> = Promise.allSettled([decoded, this.#earlier])
      .then(async () => void ((await decoded) && dispatcher.add(task)))
      .catch((error) => this.#refuse(task, error))
      .finally(() => this.#earlier === admitted && (this.#earlier = undefined));
    if (redelivered || plan.orderBy || plan.guard.rowOf) this.#earlier = admitted;
  }

  /** Resolves with false if the delivery was replaced by a copy, or parked. */
  async #decodeRedelivered(task: Task): Promise<boolean> {
    const { plan, settlement, crashes } = this.#parts;
    const { delivery } = task;
    // On a classic queue, `x-delivery-count` is only a header that some publisher passed on.
    const returns = plan.type === "classic" ? 0 : returnsOf(delivery);
    delivery.fields.redelivered = true;
    if (returns > 0 && returns >= Math.floor(plan.deliveryLimit * RENEW_SHARE)) {
      // With `orderBy`, a copy at the back of the queue would be out of order.
      if (!plan.orderBy && (await settlement.renew(task))) return false;
      task.nearDeliveryLimit = true;
    }
    if (returns > 0 && returns < RETURNS_TO_WATCH && !isRenewed(delivery)) return this.#decode(task);
    task.crashId = crashIdOf(delivery);
    const park = (error: Error): Promise<void> => settlement.fail(task, error);
    return (await crashes.watch(`${task.crashId}:decode`, () => this.#decode(task), park)) ?? false;
  }

  #decode(task: Task): true | Promise<true> {
    const message = this.#parts.plan.read(task.delivery);
    if (message instanceof Promise) return message.then((read) => this.#readKeys(task, read));
    return this.#readKeys(task, message);
  }

  #readKeys(task: Task, message: Message): true {
    const { guard, key, orderBy, detectConflicts } = this.#parts.plan;
    task.message = message;
    if (key || !guard.keyless) task.key = readKey(message, key);
    if (detectConflicts) task.payloadHash = payloadHash(message.content);
    if (orderBy) task.orderKey = readKey(message, orderBy, "order key");
    else if (guard.rowOf) ({ id: task.orderKey, version: task.version } = guard.rowOf(message));
    return true;
  }

  #refuse(task: Task, thrown: unknown): void {
    void this.#parts.settlement.fail(task, toError(thrown));
  }
}

const isRenewed = ({ properties }: Delivery): boolean => properties.headers?.[HEADERS.redelivered] === true;

/** How often a quorum queue has taken this delivery back, or 0 when the broker does not say. */
function returnsOf({ fields, properties: { headers } }: Delivery): number {
  const count: unknown = headers?.["x-delivery-count"];
  return fields.redelivered && typeof count === "number" ? count : 0;
}
