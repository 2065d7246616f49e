import { isDeepStrictEqual } from "node:util";
import { entry, type ExchangeInfo, type Manifest, type QueueInfo } from "../core/manifest.ts";

const DEDUP_EXCHANGE = "x-message-deduplication";

/** Where the manifest says that a publish goes. It decides what a nack or a return can prove. */
export interface Route {
  /** False when the manifest lacks something on the way, and so proves nothing. */
  known: boolean;
  queues: (QueueInfo & { name: string })[];
  /** For how long a dedup exchange on the way remembers a key, or 0 when there is none. */
  windowMs: number;
  /** Only a dedup exchange can leave the message with no queue: the exchanges behind it keep what they cannot route. */
  returnMeansSeen: boolean;
  /** Gates do all the deduplication on the way. A nack is then a refusal, and a resend can always keep its key. */
  onlyGates: boolean;
  /** No queue is reached but through an alternate exchange. */
  unroutable: boolean;
  /** The route depends on the headers, and not on the routing key alone. */
  readsHeaders: boolean;
}

type Headers = Record<string, unknown>;

export function routeOf(manifest: Manifest, exchange: string, routingKey: string, headers: Headers = {}): Route {
  const route: Route = {
    known: true,
    queues: [],
    windowMs: 0,
    returnMeansSeen: true,
    onlyGates: false,
    unroutable: true,
    readsHeaders: false,
  };
  const visited = new Set<string>();

  const reachQueue = (name: string, path: Path): void => {
    const queue = entry(manifest.queues, name);
    if (!queue) route.known = false;
    else if (!route.queues.some((each) => each.name === name)) route.queues.push({ ...queue, name });
    route.unroutable &&= path.alternate;
    route.returnMeansSeen &&= path.filtered && path.kept;
  };
  const reachExchange = (name: string, from: Path): void => {
    if (visited.has(name)) return;
    visited.add(name);
    const info = entry(manifest.exchanges, name);
    const matches = info && matcher(info.type, routingKey, headers);
    if (!matches) return void (route.known = false);

    const filters = info.type === DEDUP_EXCHANGE;
    if (filters) route.windowMs = Math.max(route.windowMs, info.windowMs ?? Infinity);
    route.readsHeaders ||= info.type === "headers";
    const keeps = from.filtered && info.alternateExchange !== undefined;
    const path = { ...from, filtered: from.filtered || filters, kept: from.kept || keeps };
    const bindings = info.bindings.filter(matches);
    for (const { to, name: next } of bindings) (to === "queue" ? reachQueue : reachExchange)(next, path);
    if (bindings.length === 0 && info.alternateExchange !== undefined) {
      reachExchange(info.alternateExchange, { ...path, alternate: true });
    }
  };

  const start = { filtered: false, kept: false, alternate: false };
  if (exchange === "") reachQueue(routingKey, start);
  else reachExchange(exchange, start);
  // With no queue at all, an ack shows that the manifest is out of date, and not that the message went unrouted.
  route.unroutable &&= route.known && route.queues.length > 0;
  route.returnMeansSeen &&= route.known && route.queues.length > 0 && !route.unroutable;
  route.onlyGates =
    route.known &&
    route.windowMs === 0 &&
    route.queues.some(({ gated }) => gated) &&
    !route.queues.some(({ dedupe }) => dedupe);
  return route;
}

/** What a message has passed so far. */
interface Path {
  filtered: boolean;
  kept: boolean;
  alternate: boolean;
}

type Binding = ExchangeInfo["bindings"][number];

function matcher(type: string, routingKey: string, headers: Headers): ((binding: Binding) => boolean) | undefined {
  switch (type) {
    case "fanout":
    case DEDUP_EXCHANGE:
      return () => true;
    case "direct":
      return ({ key }) => key === routingKey;
    case "topic":
      return ({ key }) => topicMatches(words(key), words(routingKey));
    case "headers":
      return (binding) => headersMatch(binding.arguments ?? {}, headers);
    default:
      return undefined;
  }
}

const words = (key: string): string[] => (key === "" ? [] : key.split("."));

function topicMatches(pattern: string[], key: string[]): boolean {
  // matched[n] says whether the pattern so far matches the key's first n words.
  let matched = [true, ...key.map(() => false)];
  for (const word of pattern) {
    const before = matched;
    const first = before.indexOf(true);
    matched = before.map((_, n) =>
      word === "#" ? first >= 0 && n >= first : before[n - 1] === true && (word === "*" || word === key[n - 1]),
    );
  }
  return matched[key.length] === true;
}

function headersMatch({ "x-match": mode = "all", ...wanted }: Headers, headers: Headers): boolean {
  const withX = mode === "all-with-x" || mode === "any-with-x";
  const results = Object.entries(wanted)
    .filter(([name]) => withX || !name.startsWith("x-"))
    .map(([name, value]) => (value === null ? headers[name] !== undefined : isDeepStrictEqual(headers[name], value)));
  return mode === "any" || mode === "any-with-x" ? results.includes(true) : !results.includes(false);
}
