import type { Policy } from "../topology/broker-objects.ts";
import { cached, scoped } from "./collections.ts";

/** The definition keys for which the broker skips a whole policy on a queue of each type. */
const MIRRORING = ["ha-mode", "ha-params", "ha-sync-mode", "ha-promote-on-shutdown", "ha-promote-on-failure"];
const CLASSIC_ONLY = ["max-priority", "queue-mode", "queue-master-locator", ...MIRRORING];
const QUORUM_ONLY = [
  "delivery-limit",
  "dead-letter-strategy",
  "max-in-memory-length",
  "max-in-memory-bytes",
  "target-group-size",
];
const STREAM_ONLY = ["max-age", "stream-max-segment-size-bytes", "initial-cluster-size"];
const NOT_STREAM = [
  "expires",
  "message-ttl",
  "dead-letter-exchange",
  "dead-letter-routing-key",
  "max-length",
  "overflow",
];
const UNSUPPORTED = new Map([
  ["classic", [...QUORUM_ONLY, ...STREAM_ONLY]],
  ["quorum", [...CLASSIC_ONLY, ...STREAM_ONLY]],
  ["stream", [...CLASSIC_ONLY, ...QUORUM_ONLY, ...NOT_STREAM]],
]);

/** What each value of `apply-to` covers: exchanges, and queues by their type. */
export const APPLY_TO = new Map([
  ["all", ["exchange", "classic", "quorum", "stream"]],
  ["exchanges", ["exchange"]],
  ["queues", ["classic", "quorum", "stream"]],
  ["classic_queues", ["classic"]],
  ["quorum_queues", ["quorum"]],
  ["streams", ["stream"]],
]);

export function unsupportedKeys(policy: Policy, queueType: string): string[] {
  return (UNSUPPORTED.get(queueType) ?? []).filter((key) => Object.hasOwn(policy.definition, key));
}

/** A policy's pattern as a JavaScript expression. Undefined when it is broken, or uses what only PCRE has. */
export function compilePattern(pattern: string): RegExp | undefined {
  const ignoreCase = pattern.startsWith("(?i)");
  const source = ignoreCase ? pattern.slice(4) : pattern;
  // JavaScript would take these for plain letters, and match the wrong names.
  if (/\[:\w+:\]|\\[AZzQEhHRKGpP]/.test(source.replaceAll("\\\\", ""))) return undefined;
  try {
    return new RegExp(source, ignoreCase ? "i" : "");
  } catch {
    return undefined;
  }
}

/** Finds the policies for a name. They are filed by their literal prefix, since some brokers have one for each queue. */
export class PolicyIndex {
  readonly #byPrefix = new Map<string, { policy: Policy; expression: RegExp }[]>();
  readonly #prefixLengths = new Set<number>();
  /** The policies whose pattern JavaScript cannot evaluate. `matching` never returns them. */
  readonly unreadable: Policy[] = [];

  constructor(policies: Policy[]) {
    for (const policy of policies) {
      const expression = compilePattern(policy.pattern);
      if (!expression) {
        this.unreadable.push(policy);
        continue;
      }
      const prefix = literalPrefix(policy.pattern);
      this.#prefixLengths.add(prefix.length);
      cached(this.#byPrefix, scoped(policy.vhost, prefix), () => []).push({ policy, expression });
    }
  }

  /** Highest priority first. `target` is "exchange", or a queue's type. */
  matching(vhost: string, name: string, target: string): Policy[] {
    return [...this.#prefixLengths]
      .filter((length) => length <= name.length)
      .flatMap((length) => this.#byPrefix.get(scoped(vhost, name.slice(0, length))) ?? [])
      .filter(({ policy, expression }) => APPLY_TO.get(policy["apply-to"])?.includes(target) && expression.test(name))
      .map(({ policy }) => policy)
      .sort((a, b) => b.priority - a.priority);
  }
}

/** Text that every matching name starts with. It stops before a character that a quantifier makes optional. */
function literalPrefix(pattern: string): string {
  if (pattern.includes("|")) return "";
  const literal = /^\^((?:(?:[^\\^$.*+?()[\]{}]|\\\W)(?![*?{]))*)/.exec(pattern)?.[1] ?? "";
  return literal.replace(/\\(\W)/g, "$1");
}
