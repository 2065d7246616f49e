import { type Queue, SINGLE_ACTIVE_CONSUMER } from "../../topology/broker-objects.ts";
import { formatDuration } from "../../topology/duration.ts";
import { HIGH_DELIVERY_LIMIT } from "../../topology/compile.ts";
import type { Broker } from "../broker.ts";
import { scoped } from "../collections.ts";
import { show } from "../finding.ts";
import { errorIf, type Rule } from "../rule.ts";

const DEFAULT_CONSUMER_TIMEOUT_MS = 1_800_000;

const retriesByQueue = ({ input }: Broker): Map<string, number> =>
  new Map(input.ordered?.map(({ vhost, queue, retriesMs }) => [scoped(vhost, queue), retriesMs]));

/** The sum of the retry delays of a queue that is declared as `ordered`. Undefined for any other queue. */
function orderedRetriesMs({ vhost, name }: Queue, broker: Broker): number | undefined {
  return broker.once(retriesByQueue).get(scoped(vhost, name));
}

export const orderNotKept: Rule = {
  name: "order-not-kept",
  severity: "error",
  description:
    "A quorum queue with no delivery limit puts a requeued message last. Priorities reorder too. An error for a queue with `ordered: true`. A warning for the missing limit on any other queue with a single active consumer.",
  *queue(queue, broker) {
    const isOrdered = orderedRetriesMs(queue, broker) !== undefined;
    if (queue.arguments[SINGLE_ACTIVE_CONSUMER] !== true) {
      if (isOrdered)
        yield `is ordered, but its arguments turn ${SINGLE_ACTIVE_CONSUMER} off, so consumers run side by side. Remove that argument.`;
      return;
    }
    const limit = broker.queueType(queue) === "quorum" ? broker.setting(queue, "delivery-limit") : undefined;
    if (typeof limit === "number" && broker.deliveryLimit(queue) === Infinity) {
      yield errorIf(
        isOrdered,
        `has a single active consumer and delivery-limit ${limit}, so a message that a consumer requeues goes to the back of the queue. Use a finite limit, such as ${HIGH_DELIVERY_LIMIT}.`,
      );
    }
    const priorities = queue.arguments["x-max-priority"];
    if (isOrdered && priorities) {
      yield `is ordered and has x-max-priority ${show(priorities)}, so a later message can overtake an earlier one. Remove one of the two.`;
    }
  },
};

export const retriesOutlastTimeout: Rule = {
  name: "retries-outlast-timeout",
  severity: "error",
  description:
    "On a queue with `ordered: true`, the kit retries a message in place, unacknowledged. If the delays add up to the consumer timeout, 30 minutes by default, the broker closes the channel first, so the kit refuses to consume.",
  queue(queue, broker) {
    const retriesMs = orderedRetriesMs(queue, broker);
    if (!retriesMs) return;
    const timeoutMs = broker.setting(queue, "consumer-timeout") ?? DEFAULT_CONSUMER_TIMEOUT_MS;
    if (typeof timeoutMs !== "number" || retriesMs < timeoutMs) return;
    return `is ordered, and its retry delays add up to ${formatDuration(retriesMs)}, which reaches its consumer timeout of ${timeoutMs} ms. The kit refuses to consume it. Shorten the delays, or raise the argument x-consumer-timeout.`;
  },
};
