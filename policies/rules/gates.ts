import { isDeepStrictEqual } from "node:util";
import type { Queue } from "../../topology/broker-objects.ts";
import { GATE, GATE_MAX_KEYS, GATE_TARGET, GATE_WINDOW, gateTarget, isGate } from "../../topology/gates.ts";
import { retryExchange } from "../../topology/names.ts";
import type { Broker } from "../broker.ts";
import { scoped } from "../collections.ts";
import { show } from "../finding.ts";
import { GATE_ARGUMENTS, queueArguments } from "../known-arguments.ts";
import { PLUGINS } from "../plugins.ts";
import { type Rule, type Verdict, warning } from "../rule.ts";
import { positiveInteger, tooFewKeys } from "./dedup-exchanges.ts";

function onGate(judge: (gate: Queue, broker: Broker) => Verdict): Rule["queue"] {
  return (queue, broker) => (isGate(queue) ? judge(queue, broker) : undefined);
}

export const gatePlugin: Rule = {
  name: "gate-plugin",
  severity: "error",
  description:
    "A gate, which `dedupe` on a quorum queue compiles to, is a queue type of the bundled plugin. Any other broker refuses it. An input that names no plugin passes.",
  queue: onGate((gate, { description: { plugin } }) => {
    if (plugin === undefined || (plugin !== "none" && PLUGINS[plugin].gates)) return;
    return `deduplicates for the quorum queue ${show(gateTarget(gate))}, which only the bundled plugin can do, and the broker has ${plugin === "none" ? "no" : `the ${plugin}`} plugin. Set \`plugin: bundled\` under oncemq:rabbitmq (on an existing broker, install that plugin), or remove the queue's \`dedupe\`.`;
  }),
};

export const gateArguments: Rule = {
  name: "gate-arguments",
  severity: "error",
  description:
    "The broker refuses a gate that lacks one of its three arguments, has a bad value or an argument of another queue type, is not durable, or is not named after its target. Another queue cannot use a gate's arguments.",
  *queue(queue, broker) {
    const { name, durable, auto_delete: autoDelete, arguments: args } = queue;
    if (!isGate(queue)) {
      for (const each of GATE_ARGUMENTS.filter((argument) => Object.hasOwn(args, argument))) {
        yield `has ${each} and is not a gate, so the bundled plugin refuses it, and other brokers let duplicates pass. Declare a separate queue with x-queue-type ${show(GATE)}.`;
      }
      return;
    }
    const refused = "so the broker refuses the gate";
    const has = (each: string): string =>
      args[each] === undefined ? `has no ${each}` : `has ${each} ${show(args[each])}`;
    const target = gateTarget(queue);
    if (!target) yield `${has(GATE_TARGET)}, ${refused}. Set it to the name of a quorum queue.`;
    else if (!name.startsWith(`${target}.`)) {
      yield `is not named after its target, ${refused}. Start its name with ${show(`${target}.`)}.`;
    }
    for (const each of [GATE_WINDOW, GATE_MAX_KEYS]) {
      if (Number.isSafeInteger(positiveInteger(args[each]))) continue;
      yield `${has(each)}, ${refused}. Use a whole number from 1 to ${Number.MAX_SAFE_INTEGER}.`;
    }
    for (const each of Object.keys(args)) {
      const known = queueArguments(broker).get(each);
      if (!known || known.queueTypes.includes(GATE) || known.lenient === "value and type") continue;
      yield `has ${each}, ${refused}. Set it on the target, which holds the messages.`;
    }
    if (!durable || autoDelete) {
      yield `is ${durable ? "auto-delete" : "not durable"}, ${refused}. Make it durable and not auto-delete.`;
    }
  },
};

export const gateTargetExists: Rule = {
  name: "gate-target",
  severity: "error",
  description: "A gate's target is not declared, or is not a quorum queue, so no publish gets through the gate.",
  queue: onGate((gate, broker) => {
    const name = gateTarget(gate);
    if (!name) return;
    const target = broker.queue(gate.vhost, name);
    if (!target) {
      broker.requireAll("queues");
      return `forwards to the undeclared queue ${show(name)}, so it nacks every publish. Declare that as a quorum queue, or correct ${GATE_TARGET}.`;
    }
    const type = broker.queueType(target);
    if (type === "quorum") return;
    return `forwards to the ${type} queue ${show(name)}, so the broker refuses the gate, or the gate nacks every publish. Make the target a quorum queue.`;
  }),
};

const deadLetterExchanges = (broker: Broker): Set<string> =>
  new Set(
    broker.objects.queues.flatMap((queue) => {
      const exchange = broker.setting(queue, "dead-letter-exchange");
      return typeof exchange === "string" ? scoped(queue.vhost, exchange) : [];
    }),
  );

export const gateBypassed: Rule = {
  name: "gate-bypassed",
  severity: "error",
  description:
    "A binding leads straight to a queue that has a gate, so duplicates pass. An error when the gate has the same binding, as every message is then stored twice. Retries and dead letters should go straight to the queue, and pass.",
  binding({ vhost, source, destination, destination_type: kind, routing_key: key, arguments: args }, broker) {
    const queue = kind === "queue" ? broker.queue(vhost, destination) : undefined;
    const [gate] = queue ? broker.gatesOf(queue) : [];
    if (!queue || !gate) return;
    const twin = broker
      .bindingsTo(queue)
      .find(
        (each) =>
          each.destination !== destination &&
          each.source === source &&
          each.routing_key === key &&
          isDeepStrictEqual(each.arguments, args),
      );
    if (twin) {
      return `also exists for the gate ${show(twin.destination)}, so every message is stored twice. Remove this binding.`;
    }
    if (source === retryExchange(destination) || broker.once(deadLetterExchanges).has(scoped(vhost, source))) return;
    broker.requireAll("queues");
    return warning(`bypasses the gate ${show(gate.name)}, so its duplicates pass. Bind the gate instead.`);
  },
};

const rates = ({ input }: Broker): Map<string, number> =>
  new Map(input.gateRates?.map(({ vhost, gate, perSecond }) => [scoped(vhost, gate), perSecond]));

export const gateTooSmall: Rule = {
  name: "gate-too-small",
  severity: "error",
  description:
    "At the rate that a topology states, more keys arrive in one window than the gate holds, so duplicates pass inside the window.",
  queue: onGate(({ vhost, name, arguments: args }, broker) => {
    const rate = broker.once(rates).get(scoped(vhost, name));
    return rate === undefined ? undefined : tooFewKeys(rate, args[GATE_MAX_KEYS], args[GATE_WINDOW]);
  }),
};
