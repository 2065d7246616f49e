import { defineTopology } from "../../../topology/define.ts";
import { draw } from "../random.ts";

export const topology = defineTopology({
  vhost: "drill",
  exchanges: {
    direct: { type: "direct", unroutable: "return" },
    filtered: { type: "direct", dedupe: { window: "10s", maxKeys: 100_000 } },
  },
  queues: {
    classic: { dedupe: true, bind: { direct: "transfer" }, retry: ["1s", "3s"] },
    quorum: { type: "quorum", bind: { filtered: "transfer" }, retry: ["1s", "3s"] },
  },
});

export const ROUTING_KEY = "transfer";
export const ROUTES = {
  "dedup-queue": { exchange: "direct", queue: "classic" },
  "dedup-exchange": { exchange: "filtered", queue: "quorum" },
} as const;
export type Route = keyof typeof ROUTES;
export const ROUTE_NAMES = Object.keys(ROUTES) as Route[];

export const QUEUE_ROLES = [
  [ROUTES["dedup-queue"].queue, "the dedup queue's node"],
  [ROUTES["dedup-exchange"].queue, "the quorum queue's leader"],
] as const;

/** A message's body. Its message id is `id`, as text. */
export interface Transfer {
  id: number;
  route: Route;
  amount: number;
  /** Its first attempt throws, which sends it through a delay queue. */
  failsOnce: boolean;
  /** How long after it was accepted it is published again, if it is. */
  copyAfterMs?: number;
}

const FAILING_SHARE = 0.003;
/** Most transfers have no copy, since a copy would make up for a lost original and hide the loss. */
const COPIED_SHARE = 0.1;
/** While the original may be queued, once it is handled, and once the dedup exchange has forgotten it. */
const COPY_DELAYS_MS = [0, 2000, 15_000];

/** A route's transfer number `index`. */
export function transferOf(seed: number, route: Route, index: number): Transfer {
  const id = index * ROUTE_NAMES.length + ROUTE_NAMES.indexOf(route);
  return {
    id,
    route,
    amount: 1 + Math.floor(draw(seed, "amount", id) * 100_000),
    failsOnce: draw(seed, "fails", id) < FAILING_SHARE,
    copyAfterMs: COPY_DELAYS_MS[Math.floor((draw(seed, "copy", id) / COPIED_SHARE) * COPY_DELAYS_MS.length)],
  };
}
