import { DEDUPLICATION } from "../topology/broker-objects.ts";
import { MAX_TTL_MS } from "../topology/duration.ts";
import { GATE, GATE_MAX_KEYS, GATE_TARGET, GATE_WINDOW } from "../topology/gates.ts";
import type { Broker } from "./broker.ts";
import { show } from "./finding.ts";

export interface ValueType {
  /** Completes "Use ...". */
  expected: string;
  accepts(value: unknown): boolean;
}

export interface QueueArgument extends ValueType {
  queueTypes: string[];
  /** The broker does not validate it, so it neither refuses a bad value nor, for most, the wrong queue type. */
  lenient?: "value" | "value and type";
}

function integer(min: number, max = Infinity): ValueType {
  return {
    expected: max === Infinity ? `a whole number of at least ${min}` : `a whole number from ${min} to ${max}`,
    accepts: (value) => Number.isInteger(value) && (value as number) >= min && (value as number) <= max,
  };
}

function oneOf(...values: unknown[]): ValueType {
  return { expected: values.map(show).join(" or "), accepts: (value) => values.includes(value) };
}

const text: ValueType = { expected: "a string", accepts: (value) => typeof value === "string" };
const age: ValueType = {
  expected: 'a number and one of Y, M, D, h, m and s, such as "7D"',
  accepts: (value) => typeof value === "string" && /^0*[1-9]\d*[YMDhms]$/.test(value),
};
const locator = oneOf("client-local", "balanced", "random", "least-leaders", "min-masters");

const classic = ["classic"];
const quorum = ["quorum"];
const stream = ["stream"];
const notStream = ["classic", "quorum"];
export const QUEUE_TYPES = ["classic", "quorum", "stream"];

/** The queue arguments of RabbitMQ 4.2. */
export const QUEUE_ARGUMENTS = new Map<string, QueueArgument>([
  ["x-queue-type", { ...oneOf(...QUEUE_TYPES, GATE), queueTypes: [...QUEUE_TYPES, GATE] }],
  ["x-expires", { ...integer(1, MAX_TTL_MS), queueTypes: notStream }],
  ["x-message-ttl", { ...integer(0, MAX_TTL_MS), queueTypes: notStream }],
  ["x-dead-letter-exchange", { ...text, queueTypes: notStream }],
  ["x-dead-letter-routing-key", { ...text, queueTypes: notStream }],
  ["x-dead-letter-strategy", { ...oneOf("at-most-once", "at-least-once"), queueTypes: quorum }],
  ["x-max-length", { ...integer(0), queueTypes: notStream }],
  ["x-max-length-bytes", { ...integer(0), queueTypes: QUEUE_TYPES }],
  ["x-overflow", { ...oneOf("drop-head", "reject-publish", "reject-publish-dlx"), queueTypes: notStream }],
  ["x-single-active-consumer", { ...oneOf(true, false), queueTypes: notStream }],
  ["x-consumer-timeout", { ...integer(0), queueTypes: QUEUE_TYPES, lenient: "value and type" }],
  ["x-queue-leader-locator", { ...locator, queueTypes: QUEUE_TYPES }],
  ["x-queue-master-locator", { ...locator, queueTypes: classic, lenient: "value" }],
  ["x-max-priority", { ...integer(0, 255), queueTypes: classic }],
  ["x-queue-mode", { ...oneOf("default", "lazy"), queueTypes: classic }],
  ["x-queue-version", { ...oneOf(1, 2), queueTypes: classic }],
  [
    "x-delivery-limit",
    { ...integer(-Infinity), expected: "a whole number, or -1 for no limit", queueTypes: quorum, lenient: "value" },
  ],
  ["x-quorum-initial-group-size", { ...integer(1), queueTypes: quorum }],
  ["x-quorum-target-group-size", { ...integer(1), queueTypes: quorum, lenient: "value and type" }],
  ["x-max-in-memory-length", { ...integer(0), queueTypes: quorum }],
  ["x-max-in-memory-bytes", { ...integer(0), queueTypes: quorum }],
  ["x-max-age", { ...age, queueTypes: stream }],
  ["x-stream-max-segment-size-bytes", { ...integer(0), queueTypes: stream }],
  ["x-stream-filter-size-bytes", { ...integer(16, 255), queueTypes: stream, lenient: "value and type" }],
  ["x-initial-cluster-size", { ...integer(1), queueTypes: stream }],
]);

const NEW_IN_4_3 = new Map<string, QueueArgument>([
  ["x-consumer-disconnected-timeout", { ...integer(0), queueTypes: quorum }],
  ["x-delayed-retry-type", { ...oneOf("all", "failed", "returned", "disabled"), queueTypes: quorum, lenient: "value" }],
  ["x-delayed-retry-min", { ...integer(1), queueTypes: quorum, lenient: "value" }],
  ["x-delayed-retry-max", { ...integer(1), queueTypes: quorum, lenient: "value" }],
]);

function argumentsOf(broker: Broker): Map<string, QueueArgument> {
  const known = new Map(QUEUE_ARGUMENTS);
  const is43 = broker.isAtLeast(4, 3);
  if (is43 ? broker.isAtLeast(4, 3, 1) : broker.isAtLeast(4, 2, 7)) {
    known.set("x-stream-filter-size-bytes", { ...integer(16, 255), queueTypes: stream, lenient: "value" });
  }
  if (is43 === false) return known;
  if (is43) known.set("x-queue-mode", { ...oneOf("default", "lazy"), queueTypes: classic, lenient: "value" });
  // A broker of unknown version may be one that ignores these.
  for (const [name, argument] of NEW_IN_4_3)
    known.set(name, is43 ? argument : { ...argument, lenient: "value and type" });
  if (broker.isAtLeast(4, 3, 2)) known.set("x-consumer-timeout", { ...integer(0), queueTypes: quorum });
  return known;
}

/** The queue arguments of the broker's version. */
export const queueArguments = (broker: Broker): Map<string, QueueArgument> => broker.once(argumentsOf);

export const GATE_ARGUMENTS = [GATE_TARGET, GATE_WINDOW, GATE_MAX_KEYS];
export const CACHE_ARGUMENTS = ["x-cache-size", "x-cache-ttl", "x-cache-persistence"];
/** The plugins' names, on whichever object they belong. The last is a message's header. */
export const DEDUP_NAMES = [DEDUPLICATION, ...CACHE_ARGUMENTS, "x-deduplication-header"];

export const MIRRORING_KEYS = [
  "ha-mode",
  "ha-params",
  "ha-sync-mode",
  "ha-sync-batch-size",
  "ha-promote-on-shutdown",
  "ha-promote-on-failure",
];
export const MIRRORING_ARGUMENTS = ["x-ha-policy", "x-ha-policy-params"];

/** The exchange arguments of RabbitMQ and of its common plugins. */
export const EXCHANGE_ARGUMENTS = [
  "alternate-exchange",
  "x-delayed-type",
  "hash-header",
  "hash-property",
  "x-recent-history-length",
];

const ARGUMENT_ONLY = /^x-(queue-type|max-priority|single-active-consumer|quorum-.*)$/;

export const needs43 = (policyKey: string): boolean => NEW_IN_4_3.has(`x-${policyKey}`);

/** The keys of a policy's definition, with the type of each where it is checked. */
export const POLICY_KEYS = new Map<string, ValueType | undefined>([
  ...[...QUEUE_ARGUMENTS, ...NEW_IN_4_3]
    .filter(([name]) => !ARGUMENT_ONLY.test(name))
    .map(([name, type]): [string, ValueType] => [name.slice(2), type]),
  ["alternate-exchange", text],
  ["queue-leader-locator", oneOf("client-local", "balanced", "random", "least-leaders")],
  ["federation-upstream", text],
  ["federation-upstream-set", text],
  ["federation-upstream-pattern", text],
  ["initial-cluster-size", integer(0)],
  ["target-group-size", integer(1)],
  ...[...MIRRORING_KEYS, DEDUPLICATION, ...CACHE_ARGUMENTS, "shards-per-node", "routing-key"].map(
    (key): [string, undefined] => [key, undefined],
  ),
]);
