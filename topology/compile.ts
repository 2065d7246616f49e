import {
  type Arguments,
  type Binding,
  type BrokerObjects,
  DEDUPLICATION,
  type Exchange,
  type Permission,
  PREDECLARED_EXCHANGES,
  type Queue,
  SINGLE_ACTIVE_CONSUMER,
} from "./broker-objects.ts";
import { gateArguments, storingQueue } from "./gates.ts";
import * as names from "./names.ts";
import type { ExchangeSettings, QueueSettings, Topology } from "./schema.ts";

/** Some of a topology's objects, before they are placed in its vhost. */
interface Part {
  exchanges: Omit<Exchange, "vhost">[];
  queues: Omit<Queue, "vhost">[];
  bindings: Omit<Binding, "vhost">[];
}

/** Other dead-lettering is unconfirmed, and loses the message when its target is down. */
const CONFIRMED_DEAD_LETTERS = { "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish" };

/**
 * A delivery limit that no message reaches in practice. It stands in for -1, "no limit", where that would do harm:
 * RabbitMQ 3 takes -1 for a limit that the first return exceeds, and RabbitMQ 4 then puts requeued messages last.
 */
export const HIGH_DELIVERY_LIMIT = 1_000_000;

/** Everything that a topology puts on a broker of RabbitMQ 4 or later. */
export function compile(topology: Topology): BrokerObjects {
  return compileFor(topology, undefined);
}

/** Everything that a topology puts on a broker of this version. An unknown version counts as 4 or later. */
export function compileFor(topology: Topology, version: string | undefined): BrokerObjects {
  // By default, a quorum queue drops a message on its 21st return.
  const unlimited = {
    "x-queue-type": "quorum",
    "x-delivery-limit": /^3\b/.test(version ?? "") ? HIGH_DELIVERY_LIMIT : -1,
  };
  const { vhost } = topology;
  const parts = [
    ...Object.entries(topology.exchanges).map(([name, settings]) => compileExchange(topology, name, settings)),
    ...Object.entries(topology.queues).map(([name, settings]) => compileQueue(topology, name, settings, unlimited)),
  ];
  if (Object.values(topology.exchanges).some(({ unroutable }) => unroutable === "keep")) {
    parts.push({
      exchanges: [exchange(names.UNROUTABLE, "fanout")],
      queues: [queue(names.UNROUTABLE, unlimited)],
      bindings: [binding(names.UNROUTABLE, "queue", names.UNROUTABLE)],
    });
  }
  const [exchanges, queues] = [parts.flatMap((part) => part.exchanges), parts.flatMap((part) => part.queues)];
  const place = <T>(objects: T[]): (T & { vhost: string })[] => objects.map((object) => ({ vhost, ...object }));
  return {
    vhosts: [{ name: vhost }],
    exchanges: place(checkNames("exchange", exchanges)),
    queues: place(checkNames("queue", queues)),
    bindings: place(parts.flatMap((part) => part.bindings)),
    policies: Object.entries(topology.policies).map(([name, { pattern, applyTo, priority, definition }]) => ({
      vhost,
      name,
      pattern,
      "apply-to": applyTo,
      priority,
      definition,
    })),
    permissions: Object.entries(topology.apps).map(([name, app]): Permission => ({
      vhost,
      user: names.appUser(vhost, name),
      configure: only(app.declares ? [...app.publishes, ...app.consumes] : []),
      write: only([
        ...app.publishes,
        ...probedQueues(parts, app.publishes),
        ...app.consumes.filter((each) => !topology.queues[each]?.plain).map(names.retryExchange),
      ]),
      read: only(app.consumes),
    })),
  };
}

/**
 * The queues that a publisher checks by passive declare before it reports a duplicate. From RabbitMQ 4.2.7 that needs
 * some permission on the queue, and `write` allows no consume, purge or delete. A permission also covers an exchange of
 * the same name, so such a queue is left out.
 */
function probedQueues(parts: Part[], publishes: string[]): string[] {
  const exchanges = new Map(parts.flatMap((part) => part.exchanges).map((each) => [each.name, each]));
  const bindings = parts.flatMap((part) => part.bindings);
  const queues = parts.flatMap((part) => part.queues);
  const dedupQueues = queues.filter((each) => each.arguments[DEDUPLICATION] === true);
  const stores = new Map(queues.map((each) => [each.name, storingQueue(each)]));
  const probed = publishes.flatMap((first) => {
    // A set grows while it is iterated, so this walks everything that a publish can reach.
    const reached = { exchange: new Set([first]), queue: new Set<string>() };
    for (const name of reached.exchange) {
      const alternate = exchanges.get(name)?.arguments["alternate-exchange"];
      if (typeof alternate === "string") reached.exchange.add(alternate);
      for (const each of bindings) if (each.source === name) reached[each.destination_type].add(each.destination);
    }
    const deduplicates =
      dedupQueues.some(({ name }) => reached.queue.has(name)) ||
      [...reached.exchange].some((name) => exchanges.get(name)?.type === DEDUPLICATION);
    return deduplicates ? [...reached.queue].map((name) => stores.get(name) ?? name) : [];
  });
  return [...new Set(probed)].filter((name) => !exchanges.has(name));
}

/**
 * A dedup exchange only fans out, so routing happens in an exchange behind it. Publishers use a plain fanout in
 * front, which stays in place while the dedup exchange is swapped for one with another window.
 */
function compileExchange(topology: Topology, name: string, settings: ExchangeSettings): Part {
  const routing = {
    ...(settings.unroutable === "keep" && { "alternate-exchange": names.UNROUTABLE }),
    ...settings.arguments,
  };
  const inbound = declaredBindings(topology, settings.bind, "exchange", name);
  // An exchange of RabbitMQ's own is listed only to be bound.
  if (PREDECLARED_EXCHANGES.has(name)) return { exchanges: [], queues: [], bindings: inbound };
  if (!hasRouter(settings)) {
    return {
      exchanges: [{ ...exchange(name, settings.type, routing), ...lifetime(settings) }],
      queues: [],
      bindings: inbound,
    };
  }

  const router = names.routingExchange(name);
  if (!settings.dedupe) {
    return {
      exchanges: [exchange(name, "fanout"), exchange(router, settings.type, routing)],
      queues: [],
      bindings: [...inbound, binding(name, "exchange", router)],
    };
  }

  const { window, maxKeys } = settings.dedupe;
  const filter = names.dedupeExchange(name, window, maxKeys);
  return {
    exchanges: [
      exchange(name, "fanout"),
      // Strings, because the provider sends nothing else for an exchange. Both plugins read them as numbers.
      exchange(filter, DEDUPLICATION, { "x-cache-size": String(maxKeys), "x-cache-ttl": String(window) }),
      exchange(router, settings.type, routing),
    ],
    queues: [],
    bindings: [...inbound, binding(name, "exchange", filter), binding(filter, "exchange", router)],
  };
}

function hasRouter(settings: ExchangeSettings | undefined): boolean {
  return Boolean(settings?.dedupe ?? settings?.keepRouter);
}

/**
 * Each queue has its own exchange for retrying and parking, because the default exchange would reach every queue.
 * A gate takes the declared bindings only: retries and replays must not be taken for duplicates.
 */
function compileQueue(topology: Topology, name: string, settings: QueueSettings, unlimited: Arguments): Part {
  if (settings.plain) return compilePlainQueue(topology, name, settings);
  const retry = names.retryExchange(name);
  const delays = [...new Set(settings.retry)];
  const gate = settings.gate && gateFor(name, settings.gate);
  const deadLetterTo = (key: string): Arguments => ({
    "x-dead-letter-exchange": retry,
    "x-dead-letter-routing-key": key,
  });
  return {
    exchanges: [exchange(retry, "direct")],
    queues: [
      queue(name, {
        // Always sent: RabbitMQ adds it otherwise, and the provider then sees a difference.
        "x-queue-type": settings.type,
        ...(settings.dedupe && { [DEDUPLICATION]: true }),
        // A dedup queue dead-letters its duplicates too, so it has no target unless asked.
        ...((!settings.dedupe || settings.keepRejects) && deadLetterTo(names.PARKED_KEY)),
        ...(settings.type === "quorum" && CONFIRMED_DEAD_LETTERS),
        ...(settings.ordered && { [SINGLE_ACTIVE_CONSUMER]: true }),
        // Every consumer restart returns the prefetched messages, so the default of 20 is too low here.
        ...(settings.ordered && settings.type === "quorum" && { "x-delivery-limit": HIGH_DELIVERY_LIMIT }),
        ...(settings.maxLength && { "x-max-length": settings.maxLength, "x-overflow": "reject-publish" }),
        ...settings.arguments,
      }),
      ...(gate ? [gate] : []),
      ...delays.map((delayMs) =>
        queue(names.delayQueue(name, delayMs), {
          ...unlimited,
          "x-message-ttl": delayMs,
          ...deadLetterTo(names.READY_KEY),
          ...CONFIRMED_DEAD_LETTERS,
        }),
      ),
      queue(names.parkedQueue(name), unlimited),
    ],
    bindings: [
      ...declaredBindings(topology, settings.bind, "queue", gate?.name ?? name),
      binding(retry, "queue", name, names.READY_KEY),
      binding(retry, "queue", names.parkedQueue(name), names.PARKED_KEY),
      ...delays.map((delayMs) => binding(retry, "queue", names.delayQueue(name, delayMs), names.delayKey(delayMs))),
    ],
  };
}

function gateFor(target: string, { window, maxKeys }: NonNullable<QueueSettings["gate"]>): Part["queues"][number] {
  return queue(names.gate(target, window, maxKeys), gateArguments(target, window, maxKeys));
}

function compilePlainQueue(topology: Topology, name: string, settings: QueueSettings): Part {
  const args = {
    ...(settings.type && { "x-queue-type": settings.type }),
    ...(settings.dedupe && { [DEDUPLICATION]: true }),
    ...(settings.ordered && { [SINGLE_ACTIVE_CONSUMER]: true }),
    ...(settings.maxLength && { "x-max-length": settings.maxLength, "x-overflow": "reject-publish" }),
    ...settings.arguments,
  };
  return {
    exchanges: [],
    queues: [{ ...queue(name, args), ...lifetime(settings) }],
    bindings: declaredBindings(topology, settings.bind, "queue", name),
  };
}

function lifetime({ durable, autoDelete }: ExchangeSettings | QueueSettings): Pick<Queue, "durable" | "auto_delete"> {
  return { durable, auto_delete: autoDelete };
}

function declaredBindings(
  topology: Topology,
  bind: QueueSettings["bind"],
  kind: Binding["destination_type"],
  destination: string,
): Part["bindings"] {
  const bindings = Object.entries(bind).flatMap(([name, entries]) => {
    const source = hasRouter(topology.exchanges[name]) ? names.routingExchange(name) : name;
    return [entries].flat().map((entry) => {
      const { key, arguments: args } = typeof entry === "string" ? { key: entry, arguments: {} } : entry;
      return binding(source, kind, destination, key, args);
    });
  });
  return [...new Map(bindings.map((each) => [JSON.stringify(each), each])).values()];
}

function exchange(name: string, type: string, args: Arguments = {}): Part["exchanges"][number] {
  return { name, type, durable: true, auto_delete: false, arguments: args };
}

function queue(name: string, args: Arguments): Part["queues"][number] {
  return { name, durable: true, auto_delete: false, arguments: args };
}

function binding(
  source: string,
  kind: Binding["destination_type"],
  destination: string,
  key = "",
  args: Arguments = {},
): Part["bindings"][number] {
  return { source, destination, destination_type: kind, routing_key: key, arguments: args };
}

/** A permission or policy pattern that matches these names and nothing else. */
export function only(allowed: string[]): string {
  const escaped = [...new Set(allowed)].sort().map((name) => name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  return escaped.length > 0 ? `^(${escaped.join("|")})$` : "^$";
}

function checkNames<T extends { name: string }>(kind: string, objects: T[]): T[] {
  const seen = new Set<string>();
  for (const { name } of objects) {
    if (seen.has(name)) {
      throw new Error(`Invalid topology: ${kind} "${name}" is both declared and one that oncemq adds. Rename yours.`);
    }
    if (Buffer.byteLength(name) > 255) {
      throw new Error(`Invalid topology: oncemq adds ${kind} "${name}", which is over 255 bytes. Use a shorter name.`);
    }
    seen.add(name);
  }
  return objects;
}
