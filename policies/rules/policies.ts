import type { Exchange, Queue } from "../../topology/broker-objects.ts";
import type { Broker } from "../broker.ts";
import { show } from "../finding.ts";
import { needs43, POLICY_KEYS } from "../known-arguments.ts";
import { patternFault } from "../pcre.ts";
import { APPLY_TO, compilePattern, unsupportedKeys } from "../policy-index.ts";
import { errorIf, type Rule, type Verdict } from "../rule.ts";
import { suggest } from "../suggest.ts";
import { knownEntries } from "../unknown.ts";

export const policyDefinition: Rule = {
  name: "policy-definition",
  severity: "error",
  description:
    "The broker refuses a policy with a misspelt key, a bad value, no keys or an unknown `apply-to`. A warning for a key that may be a plugin's.",
  *policy({ definition, "apply-to": applyTo }, broker) {
    const refused = "so the broker refuses the policy";
    if (!APPLY_TO.has(applyTo)) {
      yield `applies to ${show(applyTo)}, ${refused}. Use one of ${[...APPLY_TO.keys()].join(", ")}.`;
    }
    if (Object.keys(definition).length === 0) yield `sets nothing, ${refused}. Add a key, or remove it.`;
    for (const key of Object.keys(definition).filter((each) => !POLICY_KEYS.has(each))) {
      const meant = suggest(key, [...POLICY_KEYS.keys()]);
      const fix = meant
        ? `. Did you mean ${show(meant)}?`
        : " unless a plugin knows that key. Remove it, or enable the plugin.";
      yield errorIf(meant !== undefined, `sets the unknown key ${show(key)}, ${refused}${fix}`);
    }
    for (const [key, value] of knownEntries(definition)) {
      if (needs43(key) && broker.isAtLeast(4, 3) === false) {
        yield `sets ${key}, which is new in RabbitMQ 4.3, ${refused}. Remove it, or upgrade the broker.`;
      }
      const type = POLICY_KEYS.get(key);
      if (type && !type.accepts(value)) yield `sets ${key} to ${show(value)}, ${refused}. Use ${type.expected}.`;
    }
    const [type, min, max] = ["type", "min", "max"].map((each) => definition[`delayed-retry-${each}`]);
    if (type !== undefined && type !== "disabled" && min === undefined) {
      yield `sets delayed-retry-type without delayed-retry-min, ${refused}. Add the shortest delay, in milliseconds.`;
    } else if (typeof min === "number" && typeof max === "number" && max < min) {
      yield `sets delayed-retry-max ${max} below delayed-retry-min ${min}, ${refused}. Swap or correct them.`;
    }
    // Reading them all has any unknown value reported as unchecked.
    Object.values(definition);
  },
};

export const policyPattern: Rule = {
  name: "policy-pattern",
  severity: "warning",
  description:
    "A policy's pattern is broken, or uses syntax that only PCRE has, so the other rules cannot tell what it matches.",
  policy({ pattern }) {
    if (compilePattern(pattern) || patternFault(pattern)) return;
    return `has the pattern ${show(pattern)}, which is broken or needs PCRE, so every object was checked as if the policy did not exist. Correct or simplify the pattern.`;
  },
};

export const policySkipped: Rule = {
  name: "policy-skipped",
  severity: "error",
  description:
    "One key that a queue's type does not support makes the broker skip the whole policy for it. An error when the queue loses its dead-letter exchange that way, and otherwise a warning.",
  *queue(queue, broker) {
    const type = broker.queueType(queue);
    for (const policy of broker.matchingPolicies(queue)) {
      const unsupported = unsupportedKeys(policy, type);
      if (unsupported.length === 0) return;
      const lost = Object.keys(policy.definition).filter((key) => !unsupported.includes(key) && !key.startsWith("ha-"));
      if (lost.length === 0) continue;
      yield errorIf(
        lost.includes("dead-letter-exchange") && broker.setting(queue, "dead-letter-exchange") === undefined,
        `does not get ${lost.join(", ")} from policy ${show(policy.name)}: the broker skips all of it, since a ${type} queue does not support ${unsupported.join(", ")}. Give each queue type its own policy.`,
      );
    }
  },
};

function tie(object: Queue | Exchange, target: string, broker: Broker): Verdict {
  const [first, second] = broker.matchingPolicies(object).filter((each) => unsupportedKeys(each, target).length === 0);
  if (!first || first.priority !== second?.priority) return;
  return `matches the policies ${show(first.name)} and ${show(second.name)}, both of priority ${first.priority}, and only one of them applies. Give them different priorities.`;
}

export const policyPriorityTie: Rule = {
  name: "policy-priority-tie",
  severity: "warning",
  description: "Two policies of the same, highest priority match an object, and it is not defined which one applies.",
  queue: (queue, broker) => tie(queue, broker.queueType(queue), broker),
  exchange: (exchange, broker) => tie(exchange, "exchange", broker),
};
