import type { ExchangeInfo, Manifest, QueueInfo, RetryRoutes } from "../../consumer-kit/core/manifest.ts";
import { Broker } from "../../policies/broker.ts";
import { DEDUPLICATION, type Policy, type Queue } from "../../topology/broker-objects.ts";
import { compile } from "../../topology/compile.ts";
import { gateTarget } from "../../topology/gates.ts";
import * as names from "../../topology/names.ts";
import type { Topology } from "../../topology/schema.ts";

/** Every policy of a vhost, whoever made it. */
export interface LivePolicies {
  policies: Policy[];
  operatorPolicies: Policy[];
}

/**
 * The kit's description of one app's part of a topology or, without `app`, of all of it. Without `live`, only the
 * topology's own policies count towards a queue's limits.
 */
export function manifest(topology: Topology, plugin: Manifest["plugin"], app?: string, live?: LivePolicies): Manifest {
  const objects = compile(topology);
  const { policies = objects.policies, operatorPolicies } = live ?? {};
  const broker = new Broker({ objects: { policies }, operatorPolicies }, { cautious: true });
  const { publishes, consumes, outbox } = (app === undefined ? undefined : topology.apps[app]) ?? {
    publishes: Object.keys(topology.exchanges),
    consumes: Object.keys(topology.queues),
    outbox: false,
  };

  // A binding to a gate is listed as one to its target, which a kit that knows no gates takes for a plain quorum queue.
  const gates = new Map(objects.queues.map((queue) => [queue.name, gateTarget(queue)]));
  const gated = new Set(gates.values());

  // A Set yields the items added during iteration, so this loop visits every exchange that a publish can reach.
  const reached = { exchange: new Set(publishes), queue: new Set(consumes) };
  const exchanges = new Map<string, ExchangeInfo>();
  for (const name of reached.exchange) {
    const exchange = objects.exchanges.find((each) => each.name === name);
    if (!exchange) continue;
    const alternateExchange = exchange.arguments["alternate-exchange"] as string | undefined;
    const bindings = objects.bindings
      .filter(({ source }) => source === name)
      .map((binding) => ({
        to: binding.destination_type,
        name: (binding.destination_type === "queue" && gates.get(binding.destination)) || binding.destination,
        key: binding.routing_key,
        ...(Object.keys(binding.arguments).length > 0 && { arguments: binding.arguments }),
      }));
    const windowMs = Number(exchange.arguments["x-cache-ttl"]) || undefined;
    exchanges.set(name, { type: exchange.type, alternateExchange, windowMs, bindings });
    if (alternateExchange) reached.exchange.add(alternateExchange);
    for (const binding of bindings) reached[binding.to].add(binding.name);
  }

  const queues = objects.queues
    .filter(({ name }) => reached.queue.has(name))
    .map((queue): [string, QueueInfo] => [
      queue.name,
      {
        type: broker.queueType(queue),
        dedupe: queue.arguments[DEDUPLICATION] === true,
        ...(gated.has(queue.name) && { gated: true }),
        bounded: broker.lengthLimit(queue) !== undefined,
        ...(consumes.includes(queue.name) && consumerInfo(topology, broker, queue)),
      },
    ]);
  return {
    version: 1,
    plugin,
    exchanges: Object.fromEntries(exchanges),
    queues: Object.fromEntries(queues),
    // Only the outbox needs `publishes`. On Kubernetes, any change to a manifest replaces the app's Secret.
    ...(outbox && { outbox, publishes }),
  };
}

/** The fields that only a queue's consumers need. */
function consumerInfo(topology: Topology, broker: Broker, queue: Queue): Partial<QueueInfo> {
  const { plain, ordered, retry = [] } = topology.queues[queue.name] ?? {};
  const limit = broker.queueType(queue) === "quorum" ? broker.setting(queue, "delivery-limit") : undefined;
  const timeout = broker.setting(queue, "consumer-timeout");
  return {
    ...(!plain && { retry: retryRoutes(queue.name, retry) }),
    // Not for a raw argument alone: `ordered` also changes how the kit retries.
    ...(ordered && { ordered }),
    ...(typeof limit === "number" && { deliveryLimit: Math.max(limit, -1) }),
    ...(typeof timeout === "number" && { consumerTimeoutMs: timeout }),
  };
}

function retryRoutes(queue: string, delaysMs: number[]): RetryRoutes {
  return {
    exchange: names.retryExchange(queue),
    delays: delaysMs.map((delayMs) => ({ delayMs, key: names.delayKey(delayMs) })),
    readyKey: names.READY_KEY,
    parkedKey: names.PARKED_KEY,
    parkedQueue: names.parkedQueue(queue),
  };
}
