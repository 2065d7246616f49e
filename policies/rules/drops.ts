import type { Queue } from "../../topology/broker-objects.ts";
import { HIGH_DELIVERY_LIMIT } from "../../topology/compile.ts";
import type { Broker } from "../broker.ts";
import { show } from "../finding.ts";
import type { Rule } from "../rule.ts";

// These are warnings because the declaration asks for the loss, and caches and reply queues want it.

/** A stream keeps what was consumed and trims by retention, so it has no dead letters. */
function discardsDeadLetters(queue: Queue, broker: Broker): boolean {
  return broker.queueType(queue) !== "stream" && broker.setting(queue, "dead-letter-exchange") === undefined;
}

export const ttlDrops: Rule = {
  name: "ttl-drops",
  severity: "warning",
  description:
    "A queue has a message TTL and no dead-letter exchange, or expires itself, so waiting messages are dropped.",
  *queue(queue, broker) {
    const ttl = broker.setting(queue, "message-ttl");
    if (typeof ttl === "number" && discardsDeadLetters(queue, broker)) {
      yield `has message-ttl ${ttl} and no dead-letter exchange, so a message that waits ${ttl} ms is dropped without a trace. Add a dead-letter exchange.`;
    }
    const expires = broker.setting(queue, "expires");
    if (typeof expires === "number") {
      yield `has expires ${expires}, so after ${expires} ms without a consumer it is deleted with its messages, which are not dead-lettered. Remove the setting if they matter.`;
    }
  },
};

export const overflowDrops: Rule = {
  name: "overflow-drops",
  severity: "warning",
  description:
    "A full queue drops its oldest messages, after their publishes were confirmed, and has no dead-letter exchange.",
  queue(queue, broker) {
    const key = broker.lengthLimit(queue);
    // The broker refuses a limit that is not a number, which argument-value reports.
    if (!key || typeof broker.setting(queue, key) !== "number") return;
    if (!discardsDeadLetters(queue, broker) || !broker.dropsOldest(queue)) return;
    return `has ${key} ${show(broker.setting(queue, key))} and no dead-letter exchange, so when it is full it drops its oldest messages. Set overflow to "reject-publish", or add a dead-letter exchange.`;
  },
};

export const deliveryLimitDrops: Rule = {
  name: "delivery-limit-drops",
  severity: "warning",
  description:
    "A quorum queue without a dead-letter exchange drops a message that is returned too often. Since RabbitMQ 4 the default limit is 20.",
  queue(queue, broker) {
    if (!broker.limitsDeliveries(queue) || !discardsDeadLetters(queue, broker)) return;
    const [stated, limit] = [broker.setting(queue, "delivery-limit"), broker.deliveryLimit(queue)];
    // -1 means no limit only from RabbitMQ 4 on.
    const lifted = broker.isAtLeast(4) ? -1 : HIGH_DELIVERY_LIMIT;
    return `has ${stated === undefined ? "RabbitMQ 4's default " : ""}delivery-limit ${show(stated ?? limit)} and no dead-letter exchange, so a message that is returned ${limit + 1} times is dropped. Add a dead-letter exchange, or set the limit to ${lifted}.`;
  },
};

export const transientObject: Rule = {
  name: "transient-object",
  severity: "warning",
  description:
    "A queue that is not durable, or is auto-delete, disappears with its messages. An exchange disappears with its bindings.",
  queue({ durable, auto_delete }) {
    if (!durable)
      return "is not durable, so a restart deletes it with its messages, and RabbitMQ 4 deprecates such queues. Make it durable.";
    if (!auto_delete) return;
    return "is auto-delete, so it goes with its messages when its last consumer disconnects. Turn that off if they matter.";
  },
  exchange({ durable }) {
    return durable ? undefined : "is not durable, so a restart can delete it with its bindings. Make it durable.";
  },
};
