import type { ExchangeInfo, Manifest, QueueInfo, RetryRoutes } from "../../consumer-kit/core/manifest.ts";
import { DEDUPLICATION } from "../../topology/broker-objects.ts";
import { compile } from "../../topology/compile.ts";
import * as names from "../../topology/names.ts";
import type { Topology } from "../../topology/schema.ts";

/** What the kit is told about a topology: one app's part of it or, without `app`, all of it. */
export function manifest(topology: Topology, plugin: Manifest["plugin"], app?: string): Manifest {
  const objects = compile(topology);
  const { publishes, consumes } = (app === undefined ? undefined : topology.apps[app]) ?? {
    publishes: Object.keys(topology.exchanges),
    consumes: Object.keys(topology.queues),
  };

  // Sets grow while they are iterated, so this walks everything that a publish can reach.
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
        name: binding.destination,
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
    .map(({ name, arguments: args }): [string, QueueInfo] => [
      name,
      {
        type: (args["x-queue-type"] as string | undefined) ?? "classic",
        dedupe: args[DEDUPLICATION] === true,
        bounded: "x-max-length" in args || "x-max-length-bytes" in args,
        retry:
          consumes.includes(name) && !topology.queues[name]?.plain
            ? retryRoutes(name, topology.queues[name]?.retry ?? [])
            : undefined,
      },
    ]);
  return { version: 1, plugin, exchanges: Object.fromEntries(exchanges), queues: Object.fromEntries(queues) };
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
