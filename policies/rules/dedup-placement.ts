import { type Arguments, DEDUPLICATION, type Exchange, type Queue } from "../../topology/broker-objects.ts";
import { isGate } from "../../topology/gates.ts";
import type { Broker } from "../broker.ts";
import { groupBy } from "../collections.ts";
import { show } from "../finding.ts";
import { DEDUP_NAMES } from "../known-arguments.ts";
import { errorIf, type Rule, type Verdict } from "../rule.ts";
import { ifKnown } from "../unknown.ts";

export const dedupPluginMissing: Rule = {
  name: "dedup-plugin-missing",
  severity: "error",
  description: "Without a deduplication plugin, the broker ignores the queue argument and refuses the exchange type.",
  queue(queue, broker) {
    if (broker.description.plugin !== "none" || !broker.asksToDeduplicate(queue)) return;
    return `has ${DEDUPLICATION}, but the broker has no deduplication plugin, so it keeps every duplicate. Enable a plugin.`;
  },
  exchange({ type }, broker) {
    if (broker.description.plugin !== "none" || type !== DEDUPLICATION) return;
    return `has the type ${DEDUPLICATION}, but the broker has no deduplication plugin, so it refuses the exchange. Enable a plugin.`;
  },
};

function homeOf(name: string): string {
  if (name === DEDUPLICATION) return `It is an argument of a classic queue, or the type of an exchange.`;
  if (name === "x-deduplication-header") return "It is the header in which each message carries its key.";
  return `It is an argument of an exchange of the type ${DEDUPLICATION}.`;
}

function misplaced(args: Arguments, allowed: (name: string) => boolean, deduplicates: () => boolean): Verdict {
  return DEDUP_NAMES.filter((name) => Object.hasOwn(args, name) && !allowed(name) && args[name] !== false).map((name) =>
    errorIf(
      !deduplicates(),
      `has the argument ${name}, which does nothing there${deduplicates() ? "" : ", so duplicates pass"}. ${homeOf(name)}`,
    ),
  );
}

export const dedupArgumentMisplaced: Rule = {
  name: "dedup-argument-misplaced",
  severity: "error",
  description:
    "A deduplication argument is on the wrong kind of object, where it is ignored. A warning when the object deduplicates anyway.",
  queue: (queue, broker) =>
    misplaced(
      queue.arguments,
      (name) => name === DEDUPLICATION,
      () => broker.asksToDeduplicate(queue) || isGate(queue),
    ),
  exchange: ({ type, arguments: args }) =>
    misplaced(
      args,
      (name) => type === DEDUPLICATION && name.startsWith("x-cache-"),
      () => type === DEDUPLICATION,
    ),
  binding: ({ vhost, source, arguments: args }, broker) =>
    misplaced(
      args,
      // There, a binding's arguments are headers to match.
      () => (broker.exchange(vhost, source)?.type ?? "headers") === "headers",
      () => broker.exchange(vhost, source)?.type === DEDUPLICATION,
    ),
};

/** The name that the community plugin gives an object's cache. It becomes an Erlang atom. */
function cacheName(kind: string, { vhost, name }: Queue | Exchange): string {
  return `cache_${kind}_${vhost}_${name}`.replace(/[-. ]/g, "_").replaceAll("/", "").toLowerCase();
}
const MAX_ATOM_LENGTH = 255;

const byCacheName = (broker: Broker): Map<string, (Queue | Exchange)[]> =>
  groupBy(
    [
      ...broker.objects.queues.filter((queue) => ifKnown(() => broker.deduplicates(queue))),
      ...broker.objects.exchanges.filter(({ type }) => type === DEDUPLICATION),
    ],
    (object) => cacheName("type" in object ? "exchange" : "queue", object),
  );

function communityNames(
  judge: (cache: string, object: Queue | Exchange, broker: Broker) => Verdict,
): Pick<Rule, "queue" | "exchange"> {
  return {
    queue: (queue, broker) =>
      broker.pluginLacks("anyName") && broker.deduplicates(queue)
        ? judge(cacheName("queue", queue), queue, broker)
        : undefined,
    exchange: (exchange, broker) =>
      broker.pluginLacks("anyName") && exchange.type === DEDUPLICATION
        ? judge(cacheName("exchange", exchange), exchange, broker)
        : undefined,
  };
}

export const dedupNameCollision: Rule = {
  name: "dedup-name-collision",
  severity: "error",
  description:
    "Community plugin: names that differ only in case, `.`, `-`, `_`, spaces, `/` or where the vhost ends share one cache, so one object drops messages that only the other has seen.",
  ...communityNames((cache, { vhost, name }, broker) => {
    const other = broker
      .once(byCacheName)
      .get(cache)
      ?.find((each) => each.name !== name || each.vhost !== vhost);
    if (!other) return;
    return `shares the community plugin's cache with ${show(other.name)} in vhost ${show(other.vhost)}, so a key that one has seen is dropped by the other. Rename one, by more than case and punctuation.`;
  }),
};

export const dedupNameTooLong: Rule = {
  name: "dedup-name-too-long",
  severity: "error",
  description:
    "Community plugin: a vhost and name of over 242 characters together, or 239 for an exchange, close the connection and can keep the broker from booting.",
  ...communityNames((cache) => {
    const excess = Array.from(cache).length - MAX_ATOM_LENGTH;
    if (excess <= 0) return;
    return `has a name too long for the community plugin, so declaring it closes the connection and can keep the broker from booting. Shorten the name or the vhost's by ${excess}.`;
  }),
};
