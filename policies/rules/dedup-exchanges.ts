import { DEDUPLICATION, type Exchange } from "../../topology/broker-objects.ts";
import type { Broker } from "../broker.ts";
import { scoped } from "../collections.ts";
import { show } from "../finding.ts";
import { CACHE_ARGUMENTS } from "../known-arguments.ts";
import { errorIf, type Rule, type Verdict } from "../rule.ts";

export function onDedupExchange(judge: (exchange: Exchange, broker: Broker) => Verdict): Rule["exchange"] {
  return (exchange, broker) => (exchange.type === DEDUPLICATION ? judge(exchange, broker) : undefined);
}

/** Both plugins read a string of digits as a number, since some clients can send nothing else. */
export function positiveInteger(value: unknown): number | undefined {
  const number = typeof value === "string" && /^\d+$/.test(value) ? Number(value) : value;
  return typeof number === "number" && Number.isInteger(number) && number > 0 ? number : undefined;
}

export const dedupCacheSettings: Rule = {
  name: "dedup-cache-settings",
  severity: "error",
  description:
    'A dedup exchange lacks `x-cache-size`, or has a malformed size, TTL or persistence. The broker refuses it, and with the community plugin a size such as `"10k"` breaks the vhost.',
  exchange: onDedupExchange(function* ({ arguments: args }) {
    if (!Object.hasOwn(args, "x-cache-size")) {
      yield "has no x-cache-size, so the broker refuses it. Set it to the number of keys to remember.";
    }
    for (const name of ["x-cache-size", "x-cache-ttl"]) {
      const value = args[name];
      if (value === undefined || positiveInteger(value)) continue;
      const outcome =
        typeof value === "string"
          ? "The community plugin stores such text unchecked, which can break the exchange and, after a restart, the vhost"
          : "The broker refuses the exchange";
      yield `has ${name} ${show(value)}. ${outcome}. Use a whole number above zero.`;
    }
    const persistence = args["x-cache-persistence"];
    if (persistence !== undefined && persistence !== "memory" && persistence !== "disk") {
      yield `has x-cache-persistence ${show(persistence)}, so the broker refuses it. Use "memory" or "disk".`;
    }
  }),
};

export const dedupCacheNoTtl: Rule = {
  name: "dedup-cache-no-ttl",
  severity: "warning",
  description:
    "Without `x-cache-ttl`, a cache fills up and stays full. The community plugin then often evicts the newest keys.",
  exchange: onDedupExchange((exchange, broker) => {
    if (Object.hasOwn(exchange.arguments, "x-cache-ttl")) return;
    if (broker.policies(exchange).some(({ definition }) => Object.hasOwn(definition, "x-cache-ttl"))) return;
    return "has no x-cache-ttl, so its cache fills up and then evicts keys, with the community plugin often the newest. Set the argument to the window in milliseconds.";
  }),
};

const rates = ({ input }: Broker): Map<string, number> =>
  new Map(input.rates?.map(({ vhost, exchange, perSecond }) => [scoped(vhost, exchange), perSecond]));

export const dedupCacheTooSmall: Rule = {
  name: "dedup-cache-too-small",
  severity: "error",
  description:
    "At the rate that a topology states, more keys arrive in one window than the cache holds, so duplicates pass inside the window.",
  exchange: onDedupExchange(({ vhost, name, arguments: args }, broker) => {
    const rate = broker.once(rates).get(scoped(vhost, name));
    return rate === undefined ? undefined : tooFewKeys(rate, args["x-cache-size"], args["x-cache-ttl"]);
  }),
};

export function tooFewKeys(rate: number, maxKeys: unknown, window: unknown): Verdict {
  const [size, ttlMs] = [positiveInteger(maxKeys), positiveInteger(window)];
  if (!size || !ttlMs) return;
  const needed = Math.ceil((rate * ttlMs) / 1000);
  if (size >= needed) return;
  return `holds ${size} keys, but ${rate} a second for ${ttlMs} ms makes ${needed}, so keys are evicted early and duplicates pass. Raise maxKeys to ${needed}, or shorten the window.`;
}

export const dedupCacheDisk: Rule = {
  name: "dedup-cache-disk",
  severity: "error",
  description:
    '`x-cache-persistence: "disk"` forgets its keys when the broker restarts, except with the community plugin after a clean stop of a Mnesia cluster. A warning where the input does not rule that set-up out.',
  exchange: onDedupExchange(({ arguments: args }, broker) => {
    if (args["x-cache-persistence"] !== "disk") return;
    const { nodes, store, plugin } = broker.description;
    return errorIf(
      plugin === "bundled" || nodes === 1 || store === "khepri",
      'has x-cache-persistence "disk", but its keys are forgotten when the broker restarts, and their duplicates pass. Only the community plugin keeps them, through a clean stop of a Mnesia cluster. Use "memory", and guard the consumer.',
    );
  }),
};

export const dedupExchangePolicy: Rule = {
  name: "dedup-exchange-policy",
  severity: "warning",
  description:
    "Community plugin: cache settings in a policy take effect, if at all, only when it is applied after the exchange was declared.",
  exchange: onDedupExchange(function* (exchange, broker) {
    if (!broker.pluginLacks("policySafe")) return;
    for (const { name, definition } of broker.policies(exchange)) {
      const keys = CACHE_ARGUMENTS.filter((key) => Object.hasOwn(definition, key));
      if (keys.length === 0) continue;
      yield `gets ${keys.join(", ")} from policy ${show(name)}, which the community plugin ignores when the policy is older than the exchange or sets other keys too. Use arguments.`;
    }
  }),
};

export const dedupExchangeRoutingKey: Rule = {
  name: "dedup-exchange-routing-key",
  severity: "warning",
  description: "A dedup exchange ignores routing keys, so every binding gets every message.",
  binding({ vhost, source, routing_key: key }, broker) {
    if (key === "" || key === "#" || broker.exchange(vhost, source)?.type !== DEDUPLICATION) return;
    return `has the routing key ${show(key)}, which a dedup exchange ignores, so it gets every message. Bind a topic or direct exchange to the dedup exchange, and route there.`;
  },
};

export const dedupExchangeKhepri: Rule = {
  name: "dedup-exchange-khepri",
  severity: "error",
  description:
    "Community plugin: on a Khepri cluster, a dedup exchange closes connections to other nodes, or has a separate cache on each. A warning where the input gives only one of the store and the node count.",
  exchange: onDedupExchange((_, broker) => {
    const { nodes, store } = broker.description;
    if (!broker.pluginLacks("khepriCluster") || nodes === 1 || store === "mnesia") return;
    if (nodes === undefined && store === undefined) return;
    return errorIf(
      nodes !== undefined && store !== undefined,
      "deduplicates with the community plugin. On a Khepri cluster, a publish through another node closes the connection, or passes once on each node. Run the cluster on Mnesia, or use the bundled plugin.",
    );
  }),
};
