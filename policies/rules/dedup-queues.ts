import { DEDUPLICATION } from "../../topology/broker-objects.ts";
import { GATE, isGate } from "../../topology/gates.ts";
import { groupBy } from "../collections.ts";
import { show } from "../finding.ts";
import { fansOut } from "../routes.ts";
import { errorIf, type Rule } from "../rule.ts";

export const dedupQueueType: Rule = {
  name: "dedup-queue-type",
  severity: "error",
  description:
    "Quorum queues and streams accept `x-message-deduplication` and keep every duplicate. That includes a queue that gets such a type from its vhost's default.",
  queue(queue, broker) {
    if (!broker.asksToDeduplicate(queue)) return;
    const type = broker.queueType(queue);
    if (type === "classic" || type === GATE) return;
    const origin = Object.hasOwn(queue.arguments, "x-queue-type") ? "" : " by its vhost's default";
    return `is a ${type} queue${origin}, which ignores ${DEDUPLICATION} and keeps every duplicate. Set x-queue-type to "classic", or put a gate or a dedup exchange in front.`;
  },
};

export const dedupValueBoolean: Rule = {
  name: "dedup-value-boolean",
  severity: "error",
  description:
    'The community plugin takes every `x-message-deduplication` but the boolean `false` for true, `"false"` and `0` included, and a policy with such a value is refused. A warning for an argument that the plugin reads as it was meant.',
  queue({ arguments: args }, broker) {
    const value = args[DEDUPLICATION];
    if (value === undefined || typeof value === "boolean") return;
    return errorIf(
      broker.mayRunCommunityPlugin && value !== "true" && value !== 1,
      `has ${DEDUPLICATION} ${show(value)}, which is not a boolean. The community plugin takes any such value for true, even "false" and 0, and drops messages that repeat a key. Use true or false.`,
    );
  },
  policy({ definition }) {
    const value = definition[DEDUPLICATION];
    if (value === undefined || typeof value === "boolean") return;
    return `sets ${DEDUPLICATION} to ${show(value)}, which is not a boolean, so the broker refuses the policy. Give the queues the argument instead.`;
  },
};

export const dedupQueuePolicy: Rule = {
  name: "dedup-queue-policy",
  severity: "error",
  description:
    "Community plugin: applying, editing or deleting a RabbitMQ policy switches a queue's deduplication off, and a TTL from a policy leaves keys stuck.",
  *queue(queue, broker) {
    if (!broker.pluginLacks("policySafe") || !broker.deduplicates(queue)) return;
    for (const { name, definition } of broker.policies(queue)) {
      let harm = "deleting that policy switches its deduplication off for good";
      if (Object.hasOwn(definition, "message-ttl")) {
        harm = "the key of a message that expires by that policy's message-ttl stays, and blocks later messages";
      } else if (Object.hasOwn(definition, DEDUPLICATION)) {
        harm = Object.hasOwn(queue.arguments, DEDUPLICATION)
          ? `that policy's ${DEDUPLICATION} on top of the argument switches its deduplication off`
          : "every second edit of that policy switches its deduplication off";
      }
      yield `deduplicates and matches policy ${show(name)}. With the community plugin, ${harm}. Give the queue all its settings as arguments, and narrow the policy's pattern.`;
    }
  },
};

export const dedupQueueTtl: Rule = {
  name: "dedup-queue-ttl",
  severity: "warning",
  description:
    "Community plugin: on a dedup queue with `x-message-ttl`, a key expires while its message is still unacknowledged, or outlives a message with a longer `expiration`.",
  queue(queue, broker) {
    const ttl = queue.arguments["x-message-ttl"];
    if (ttl === undefined || !broker.pluginLacks("ttlSafe") || !broker.deduplicates(queue)) return;
    return `deduplicates and has x-message-ttl ${show(ttl)}. With the community plugin, a duplicate passes once the original has been unacknowledged that long, and a message with a longer expiration leaves its key stuck. Remove the TTL.`;
  },
};

export const dedupQueueSharedPublish: Rule = {
  name: "dedup-queue-shared-publish",
  severity: "warning",
  description:
    "One publish reaches a dedup queue and a plain one. A duplicate is nacked although the plain queue stores it, and each resend adds a copy.",
  *exchange(exchange, broker) {
    if (!["fanout", "direct", "topic"].includes(exchange.type)) return;
    const bindings = broker.bindingsFrom(exchange).filter(({ destination_type }) => destination_type === "queue");
    for (const group of groupBy(bindings, ({ routing_key }) => (fansOut(exchange) ? "" : routing_key)).values()) {
      if (group.length < 2) continue;
      const queues = group.flatMap(({ vhost, destination }) => broker.queue(vhost, destination) ?? []);
      const dedup = queues.find((queue) => broker.deduplicates(queue));
      const plain = queues.find((queue) => !broker.deduplicates(queue) && !isGate(queue));
      if (!dedup || !plain) continue;
      yield `routes one message to the dedup queue ${show(dedup.name)} and the plain queue ${show(plain.name)}, so a duplicate is nacked although the plain queue stores it, once for each resend. Deduplicate at the exchange instead.`;
      return;
    }
  },
};
