import { show } from "../finding.ts";
import { DEDUP_NAMES, MIRRORING_KEYS, POLICY_KEYS } from "../known-arguments.ts";
import { patternFault } from "../pcre.ts";
import type { Problem, Rule } from "../rule.ts";
import { policyDefinition } from "./policies.ts";

const HASH_PROPERTIES = ["correlation_id", "message_id", "timestamp"];

export const exchangeTypeRefuses: Rule = {
  name: "exchange-type-refuses",
  severity: "error",
  description: "A consistent-hash or local-random exchange refuses a binding or an argument that other types take.",
  *exchange(exchange) {
    if (exchange.type !== "x-consistent-hash") return;
    const { "hash-header": header, "hash-property": property } = exchange.arguments;
    if (property === undefined) return;
    if (header !== undefined) yield "has both hash-header and hash-property, so the broker refuses it. Remove one.";
    else if (!HASH_PROPERTIES.includes(property as string)) {
      yield `has hash-property ${show(property)}, so the broker refuses it. Use one of ${HASH_PROPERTIES.join(", ")}.`;
    }
  },
  *binding({ vhost, source, destination, destination_type: kind, routing_key: key }, broker) {
    const type = broker.exchange(vhost, source)?.type;
    if (type === "x-consistent-hash" && !/^\+?0*[1-9]\d*$/.test(key)) {
      yield 'starts at a consistent-hash exchange, which takes the key for a weight, so the broker refuses it. Use a whole number, such as "1".';
    }
    if (type !== "x-local-random") return;
    const queue = broker.queue(vhost, destination);
    if (key !== "" || kind === "exchange" || (queue && broker.queueType(queue) !== "classic")) {
      yield "starts at a local-random exchange, so the broker refuses it. Bind a classic queue, with an empty key.";
    }
  },
};

function* invalidPattern({ pattern }: { pattern: string }): Iterable<Problem> {
  const fault = patternFault(pattern);
  if (!fault) return;
  yield `has the pattern ${show(pattern)}, which ${fault}, so the broker refuses the policy. Write a regular expression: ".*" matches every name.`;
}

export const policyPatternInvalid: Rule = {
  name: "policy-pattern-invalid",
  severity: "error",
  description: "The broker refuses a policy whose pattern is not a regular expression.",
  policy: invalidPattern,
  operatorPolicy: invalidPattern,
};

const OPERATOR_KEYS = [
  "expires",
  "message-ttl",
  "max-length",
  "max-length-bytes",
  "max-in-memory-length",
  "max-in-memory-bytes",
  "delivery-limit",
  "overflow",
  "queue-version",
  "queue-master-locator",
  "target-group-size",
  "delayed-retry-type",
  "delayed-retry-min",
  "delayed-retry-max",
];

export const operatorPolicyDefinition: Rule = {
  name: "operator-policy-definition",
  severity: "error",
  description:
    "An operator policy can only set limits. The broker refuses one with another key, or with a fault that `policy-definition` finds in a policy.",
  *operatorPolicy(policy, broker) {
    const allowed = [
      ...OPERATOR_KEYS,
      ...(broker.isAtLeast(4) ? [] : MIRRORING_KEYS),
      ...(broker.mayRunCommunityPlugin ? DEDUP_NAMES : []),
    ];
    for (const key of Object.keys(policy.definition)) {
      if (!POLICY_KEYS.has(key) || allowed.includes(key)) continue;
      yield `is an operator policy and sets ${key}, so the broker refuses it. Move that key to an ordinary policy.`;
    }
    yield* policyDefinition.policy?.(policy, broker) as Iterable<Problem>;
  },
};
