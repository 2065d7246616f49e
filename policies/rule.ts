import type { Binding, Exchange, Policy, Queue } from "../topology/broker-objects.ts";
import type { Broker } from "./broker.ts";
import type { Severity } from "./finding.ts";
import type { StackDescription } from "./input.ts";

/** The rest of a sentence that starts with the object's name: "has no owner. Add x-owner." */
export type Problem = string | { message: string; severity: Severity };

/** Nothing, when the object passes. */
export type Verdict = Problem | Iterable<Problem> | undefined;

/** A pure judgement of one object at a time. A rule that throws is reported as an error on that object. */
export interface Rule {
  name: string;
  /** For each problem that does not name its own. */
  severity: Severity;
  description: string;
  queue?: (queue: Queue, broker: Broker) => Verdict;
  exchange?: (exchange: Exchange, broker: Broker) => Verdict;
  binding?: (binding: Binding, broker: Broker) => Verdict;
  policy?: (policy: Policy, broker: Broker) => Verdict;
  operatorPolicy?: (policy: Policy, broker: Broker) => Verdict;
  /** `name` is the part of the stack, and starts the sentence. */
  stack?: (stack: StackDescription, broker: Broker) => Iterable<{ name: string; message: string }>;
}

export function warning(message: string): Problem {
  return { message, severity: "warning" };
}

export function errorIf(harmful: boolean, message: string): Problem {
  return { message, severity: harmful ? "error" : "warning" };
}
