import { type Arguments, DEDUPLICATION } from "../../topology/broker-objects.ts";
import { HIGH_DELIVERY_LIMIT } from "../../topology/compile.ts";
import type { Broker } from "../broker.ts";
import { show } from "../finding.ts";
import {
  DEDUP_NAMES,
  EXCHANGE_ARGUMENTS,
  GATE_ARGUMENTS,
  MIRRORING_ARGUMENTS,
  MIRRORING_KEYS,
  POLICY_KEYS,
  QUEUE_TYPES,
  queueArguments,
} from "../known-arguments.ts";
import { errorIf, type Problem, type Rule, warning } from "../rule.ts";
import { suggest } from "../suggest.ts";
import { knownEntries } from "../unknown.ts";

const queueNames = (broker: Broker): string[] => [
  ...queueArguments(broker).keys(),
  ...DEDUP_NAMES,
  ...GATE_ARGUMENTS,
  ...MIRRORING_ARGUMENTS,
];
const EXCHANGE_NAMES = [...EXCHANGE_ARGUMENTS, ...DEDUP_NAMES];
/** Without one of these, messages are dropped or duplicates pass. */
const VITAL = [DEDUPLICATION, "x-dead-letter-exchange", "x-overflow", "alternate-exchange"];

function* unknownNames(args: Arguments, known: string[]): Iterable<Problem> {
  for (const name of Object.keys(args)) {
    if (known.includes(name)) continue;
    const meant = suggest(name, known);
    const fix = meant ? `Did you mean ${show(meant)}?` : "Remove it, unless a plugin or a tool of yours reads it.";
    const isVital = meant !== undefined && VITAL.includes(meant) && !Object.hasOwn(args, meant);
    yield errorIf(isVital, `has the argument ${show(name)}, which RabbitMQ accepts there and ignores. ${fix}`);
  }
}

export const unknownArgument: Rule = {
  name: "unknown-argument",
  severity: "error",
  description:
    "RabbitMQ ignores an argument that it does not know. An error when it is a misspelling of one that prevents loss or duplicates, and otherwise a warning.",
  queue: (queue, broker) => unknownNames(queue.arguments, broker.once(queueNames)),
  exchange: (exchange) => unknownNames(exchange.arguments, EXCHANGE_NAMES),
};

export const argumentValue: Rule = {
  name: "argument-value",
  severity: "error",
  description:
    "An argument has the wrong type or is out of range, so the broker refuses the declaration. A warning for the few that it accepts and cannot use. RabbitMQ 3 also accepts a negative delivery limit, and then gives up a message at its first return.",
  *queue(queue, broker) {
    const args = queue.arguments;
    for (const [name, value] of knownEntries(args)) {
      const known = queueArguments(broker).get(name);
      if (!known || known.accepts(value)) continue;
      // The MQTT plugin declares queues of a type of its own.
      if (name === "x-queue-type" && value === "rabbit_mqtt_qos0_queue") continue;
      const outcome = known.lenient ? "which the broker accepts and cannot use" : "so the broker refuses the queue";
      yield errorIf(!known.lenient, `has ${name} ${show(value)}, ${outcome}. Use ${known.expected}.`);
    }
    if (Object.hasOwn(args, "x-dead-letter-routing-key") && !Object.hasOwn(args, "x-dead-letter-exchange")) {
      yield 'has x-dead-letter-routing-key without x-dead-letter-exchange, so the broker refuses the queue. Add the exchange: "" is the default one.';
    }
    if (broker.isAtLeast(4) === false && broker.queueType(queue) === "quorum") {
      const limit = broker.setting(queue, "delivery-limit");
      if (typeof limit === "number" && limit < 0) {
        yield `has delivery-limit ${limit}, which means no limit only from RabbitMQ 4 on. This broker gives up a message at its first return. Use ${HIGH_DELIVERY_LIMIT}.`;
      }
    }
    // Reading them all has any unknown value reported as unchecked.
    Object.values(args);
  },
  *exchange({ arguments: args }) {
    const value = args["alternate-exchange"];
    if (value !== undefined && typeof value !== "string") {
      yield warning(`has alternate-exchange ${show(value)}, which names no exchange. Use a string.`);
    }
    Object.values(args);
  },
  *binding({ arguments: args, vhost, source }, broker) {
    const value = args["x-match"];
    if (value === undefined || broker.exchange(vhost, source)?.type !== "headers") return;
    if (!["all", "any", "all-with-x", "any-with-x"].includes(value as string)) {
      yield `has x-match ${show(value)}, so the broker refuses it. Use "all", "any", "all-with-x" or "any-with-x".`;
    }
  },
};

export const queueTypeRefuses: Rule = {
  name: "queue-type-refuses",
  severity: "error",
  description:
    "The broker refuses an argument that belongs to another queue type, and a quorum queue or stream that is transient or auto-delete.",
  *queue(queue, broker) {
    const type = broker.queueType(queue);
    if (!QUEUE_TYPES.includes(type)) return;
    const origin = Object.hasOwn(queue.arguments, "x-queue-type") ? "" : " by default";
    for (const name of Object.keys(queue.arguments)) {
      const known = queueArguments(broker).get(name);
      if (!known || known.queueTypes.includes(type) || known.lenient === "value and type") continue;
      // Old brokers let a classic queue have any argument, so their exports hold such queues.
      yield errorIf(
        type !== "classic" || broker.isAtLeast(3, 10) !== false,
        `is a ${type} queue${origin} and has ${name}, so RabbitMQ ${broker.isAtLeast(4, 3) ? broker.description.version : 4} refuses it. Remove the argument, or set x-queue-type to ${known.queueTypes.map(show).join(" or ")}.`,
      );
    }
    if (type !== "classic" && (!queue.durable || queue.auto_delete)) {
      yield `is a ${type} queue and ${queue.durable ? "auto-delete" : "not durable"}, so the broker refuses it. Make it durable and not auto-delete.`;
    }
  },
};

export const ineffectiveSetting: Rule = {
  name: "ineffective-setting",
  severity: "warning",
  description: "The broker accepts a setting that does nothing for this queue's type, or without another setting.",
  *queue(queue, broker) {
    const type = broker.queueType(queue);
    for (const name of Object.keys(queue.arguments)) {
      const known = queueArguments(broker).get(name);
      if (known?.lenient === "value and type" && !known.queueTypes.includes(type)) {
        yield `has ${name}, which a ${type} queue ignores. Remove it.`;
      }
    }
    if (type !== "quorum") return;
    const overflow = broker.setting(queue, "overflow");
    if (overflow === "reject-publish-dlx") {
      yield 'has overflow "reject-publish-dlx", which a quorum queue takes for "drop-head". Use "reject-publish".';
    }
    if (broker.setting(queue, "dead-letter-strategy") !== "at-least-once") return;
    if (broker.setting(queue, "dead-letter-exchange") === undefined) {
      yield 'has dead-letter-strategy "at-least-once" and no dead-letter exchange, so its dead letters are dropped. Add one.';
    } else if (overflow !== "reject-publish") {
      yield `has dead-letter-strategy "at-least-once" with overflow ${show(overflow ?? "drop-head")}, so it falls back to unconfirmed dead-lettering. Set overflow to "reject-publish".`;
    }
  },
};

/** What became of a setting in RabbitMQ 4, by its name in a policy. */
function obsolete(key: string, value: unknown): string | undefined {
  if (key === "queue-mode") return "RabbitMQ 4 ignores, as every classic queue now works from disk. Remove it.";
  if (key === "queue-version" && value === 1) return "RabbitMQ 4 ignores, as version 1 is gone. Remove it.";
  if (key.startsWith("max-in-memory-"))
    return "RabbitMQ 4 ignores, as quorum queues keep no bodies in memory. Remove it.";
  if (key === "queue-master-locator") return "RabbitMQ 4 deprecates. Use queue-leader-locator.";
  if (key === "ha-policy") return "mirrors nothing, as RabbitMQ 4 has no mirrored queues. Use a quorum queue.";
  return undefined;
}

const denied = (feature: string): string => `RabbitMQ 4.3 refuses unless deprecated_features.permit.${feature} is set.`;

/** The same for the queue arguments that RabbitMQ 4.3 refuses. */
function refusedBy43(key: string, value: unknown): string | undefined {
  if (key === "queue-version" && value === 1) return "RabbitMQ 4.3 refuses, as version 1 is gone. Remove it.";
  return key === "queue-master-locator" ? `${denied("queue_master_locator")} Use queue-leader-locator.` : undefined;
}

const MAX_HASH_WILDCARDS = 2;

export const removedFeature: Rule = {
  name: "removed-feature",
  severity: "error",
  description:
    "RabbitMQ 4 has no mirrored or lazy queues, nor version 1 of classic queues. RabbitMQ 4.3 also refuses transient queues, `x-queue-master-locator` and, from 4.3.5, a topic binding with three `#`. An error where the broker's version is known to refuse the declaration, and otherwise a warning.",
  *queue(queue, broker) {
    const is43 = broker.isAtLeast(4, 3) === true;
    for (const [name, value] of knownEntries(queue.arguments)) {
      if (!name.startsWith("x-")) continue;
      const refusal = is43 ? refusedBy43(name.slice(2), value) : undefined;
      const fate = refusal ?? obsolete(name.slice(2), value);
      if (fate) yield errorIf(refusal !== undefined, `has ${name} ${show(value)}, which ${fate}`);
    }
    if (is43 && !queue.durable) yield `is not durable, which ${denied("transient_nonexcl_queues")} Make it durable.`;
  },
  binding({ vhost, source, routing_key: key }, broker) {
    const count = key.split(".").filter((word) => word === "#").length;
    if (count <= MAX_HASH_WILDCARDS || broker.exchange(vhost, source)?.type !== "topic") return;
    return errorIf(
      broker.isAtLeast(4, 3, 5) === true,
      `has ${count} "#" in its routing key, which RabbitMQ refuses from 4.3.5 on. Use at most ${MAX_HASH_WILDCARDS}.`,
    );
  },
  *policy({ definition }, broker) {
    const mirroring = MIRRORING_KEYS.filter((key) => Object.hasOwn(definition, key));
    if (mirroring.length > 0) {
      yield errorIf(
        broker.isAtLeast(4) === true,
        `sets ${mirroring.join(", ")}, but RabbitMQ 4 has no mirrored queues and refuses the policy. Remove those keys, and use quorum queues.`,
      );
    }
    for (const [key, value] of knownEntries(definition)) {
      const fate = POLICY_KEYS.has(key) && obsolete(key, value);
      if (fate) yield warning(`sets ${key} ${show(value)}, which ${fate}`);
    }
  },
};
