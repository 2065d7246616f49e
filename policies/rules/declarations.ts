import { DEDUPLICATION, PREDECLARED_EXCHANGES } from "../../topology/broker-objects.ts";
import type { Broker } from "../broker.ts";
import { show } from "../finding.ts";
import { errorIf, type Rule, type Verdict } from "../rule.ts";
import { suggest } from "../suggest.ts";

const BUILT_IN_TYPES = ["direct", "topic", "fanout", "headers"];
const PLUGIN_TYPES = [
  DEDUPLICATION,
  "x-local-random",
  "x-consistent-hash",
  "x-modulus-hash",
  "x-random",
  "x-recent-history",
  "x-delayed-message",
  "x-jms-topic",
  "x-federation-upstream",
];
const EXCHANGE_TYPES = [...BUILT_IN_TYPES, ...PLUGIN_TYPES];

export const exchangeType: Rule = {
  name: "exchange-type",
  severity: "error",
  description:
    "The broker refuses an exchange of a type that it does not have. An unknown type that starts with `x-` passes as a plugin's, unless it looks misspelt.",
  exchange({ type }) {
    if (EXCHANGE_TYPES.includes(type)) return;
    const meant = suggest(type, EXCHANGE_TYPES);
    if (!meant && type.startsWith("x-")) return;
    const fix = meant ? `Did you mean ${show(meant)}?` : `Use ${BUILT_IN_TYPES.join(", ")} or a plugin's type.`;
    return `has the unknown type ${show(type)}, so the broker refuses it. ${fix}`;
  },
};

function reserved(name: string, broker: Broker): Verdict {
  if (!name.startsWith("amq.")) return;
  return errorIf(
    broker.input.declaring === true,
    'has a name starting with "amq.", which RabbitMQ keeps for itself: a client cannot declare it, and an import of definitions skips it. Rename it, or leave it out.',
  );
}

export const reservedName: Rule = {
  name: "reserved-name",
  severity: "error",
  description:
    "The broker refuses to declare a name that starts with `amq.`. A warning in definitions, where server-named queues appear.",
  queue: ({ name }, broker) => reserved(name, broker),
  exchange: ({ name }, broker) => (PREDECLARED_EXCHANGES.has(name) ? undefined : reserved(name, broker)),
};

export const bindingTargetExists: Rule = {
  name: "binding-target-exists",
  severity: "error",
  description: "The broker refuses a binding from or to something that is not declared.",
  *binding({ vhost, source, destination, destination_type: kind }, broker) {
    const fix = "so the broker refuses it. Declare that, or correct the name.";
    if (!broker.exchange(vhost, source)) {
      broker.requireAll("exchanges");
      yield `starts at the undeclared exchange ${show(source)}, ${fix}`;
    }
    if (!broker[kind](vhost, destination)) {
      broker.requireAll(`${kind}s`);
      yield `ends at the undeclared ${kind} ${show(destination)}, ${fix}`;
    }
  },
};

export const alternateExchangeExists: Rule = {
  name: "alternate-exchange-exists",
  severity: "error",
  description: "An alternate exchange is not declared, so the unroutable messages that it should keep are dropped.",
  exchange(exchange, broker) {
    const alternate = broker.alternateExchange(exchange);
    if (alternate === undefined || broker.exchange(exchange.vhost, alternate)) return;
    broker.requireAll("exchanges");
    return `has the undeclared alternate exchange ${show(alternate)}, so unroutable messages vanish. Declare it, or correct the name.`;
  },
};
