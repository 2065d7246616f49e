/** Short ways to write broker objects, for the rules' tests with and without servers. */
import type { BrokerObjects, Binding, Exchange, Policy, Queue } from "../../../topology/broker-objects.ts";
import { gateArguments } from "../../../topology/gates.ts";

export const DEDUP = "x-message-deduplication";
export type Part = Partial<BrokerObjects>;
type Args = Record<string, unknown>;

const vhost = "/";
const lasting = { vhost, durable: true, auto_delete: false };

export const queue = (name: string, args: Args = {}, rest: Partial<Queue> = {}): Part => ({
  queues: [{ ...lasting, name, arguments: args, ...rest }],
});
export const quorum = (name: string, args: Args = {}, rest: Partial<Queue> = {}) =>
  queue(name, { "x-queue-type": "quorum", "x-delivery-limit": -1, ...args }, rest);
export const dedupQueue = (name: string, args: Args = {}, rest: Partial<Queue> = {}) =>
  queue(name, { [DEDUP]: true, ...args }, rest);

/** The gate "TARGET.gate". An argument that is given as undefined is left out. */
export const gate = (target: string, args: Args = {}, rest: Partial<Queue> = {}) =>
  queue(`${target}.gate`, JSON.parse(JSON.stringify({ ...gateArguments(target, 600_000, 1000), ...args })), rest);

export const exchange = (name: string, type = "direct", args: Args = {}, rest: Partial<Exchange> = {}): Part => ({
  exchanges: [{ ...lasting, name, type, arguments: args, ...rest }],
});
export const dedupExchange = (name: string, args: Args = {}) =>
  exchange(name, DEDUP, { "x-cache-size": 1000, "x-cache-ttl": 600_000, ...args });

export const bind = (source: string, destination: string, key = "", rest: Partial<Binding> = {}): Part => ({
  bindings: [{ vhost, source, destination, destination_type: "queue", routing_key: key, arguments: {}, ...rest }],
});
export const chain = (source: string, destination: string, key = "") =>
  bind(source, destination, key, { destination_type: "exchange" });

export const policy = (pattern: string, definition: Args, rest: Partial<Policy> = {}): Part => ({
  policies: [{ vhost, name: "p", pattern, "apply-to": "all", priority: 0, definition, ...rest }],
});
export const defaultType = (type: string): Part => ({ vhosts: [{ name: vhost, default_queue_type: type }] });

export const deadLetter = (exchange: string, key?: string): Args => ({
  "x-dead-letter-exchange": exchange,
  ...(key !== undefined && { "x-dead-letter-routing-key": key }),
});
export const AT_LEAST_ONCE = { "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish" };

export function objects(parts: Part[]): BrokerObjects {
  const all = (section: keyof Part) => parts.flatMap((part): any[] => part[section] ?? []);
  return {
    vhosts: all("vhosts"),
    exchanges: all("exchanges"),
    queues: all("queues"),
    bindings: all("bindings"),
    policies: all("policies"),
    permissions: [],
  };
}
