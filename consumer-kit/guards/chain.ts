import type { Unchecked } from "../core/message.ts";
import { cache, type CacheOptions } from "./cache.ts";
import type { Assurance, Guard, GuardRun } from "../core/guard.ts";
import { inbox, type InboxOptions } from "./inbox.ts";
import { redisGuard, type RedisGuardOptions } from "./redis.ts";
import type { OnDatabase, SqlContext } from "./sql.ts";
import type { Transaction } from "../core/database.ts";
import type { Pool } from "../core/peers.ts";

type ContextOf<Guards> = Guards extends [Guard<infer First>, ...infer Rest] ? First & ContextOf<Rest> : object;
type Strongest<Each> = "exactly-once" extends Each
  ? "exactly-once"
  : "rare-repeats" extends Each
    ? "rare-repeats"
    : "at-least-once";

const STRONGEST_FIRST = ["exactly-once", "rare-repeats", "at-least-once"] as const;

/** Runs each guard inside the one before it. The handler gets all their contexts, and the strongest promise. */
export function chain<Guards extends [Guard<Unchecked>, ...Guard<Unchecked>[]]>(
  ...guards: Guards
): Guard<ContextOf<Guards>, unknown, Strongest<Guards[number]["assurance"]>>;
export function chain(...guards: Guard[]): Guard {
  if (guards.slice(0, -1).some(({ transactional }) => transactional)) {
    throw new TypeError(
      "A SQL guard must be the last of a chain, because a guard inside it would finish before the commit",
    );
  }
  const strongest = (some: Guard[]): Assurance =>
    STRONGEST_FIRST.find((assurance) => some.some((guard) => guard.assurance === assurance)) ?? "at-least-once";
  return {
    assurance: strongest(guards),
    keyless: guards.every(({ keyless }) => keyless),
    single: guards.some(({ single }) => single),
    transactional: guards.at(-1)?.transactional,
    rowOf: guards.at(-1)?.rowOf,
    async open(host) {
      const runs: GuardRun<object>[] = [];
      for (const [i, guard] of guards.entries()) {
        const backed = host.backed || strongest(guards.slice(i + 1)) === "exactly-once";
        runs.push(await guard.open({ ...host, backed }));
      }
      const run = runs.reduceRight(
        (inner, outer) => (jobs, next) =>
          outer(jobs, (passed, first) => inner(passed, (fresh, second) => next(fresh, { ...first, ...second }))),
      );
      const starts = runs.findLast((each) => each.starts)?.starts;
      return Object.assign((...args: Parameters<typeof run>) => run(...args), { starts });
    },
  };
}

export interface LayeredOptions {
  cache?: CacheOptions;
  redis?: RedisGuardOptions;
  inbox?: InboxOptions;
}

/** The cache, then Redis, then the inbox. Redis is marked after the commit, and is passed by while it is down. */
export function layered<Tx>(
  options: LayeredOptions & { inbox: OnDatabase<Tx> },
): Guard<SqlContext<Tx>, unknown, "exactly-once">;
export function layered(
  options: LayeredOptions & { inbox: { pool: Pool } },
): Guard<SqlContext<Transaction>, unknown, "exactly-once">;
export function layered(options?: LayeredOptions): Guard<SqlContext, unknown, "exactly-once">;
export function layered(options: LayeredOptions = {}): Guard<SqlContext<unknown>, unknown, "exactly-once"> {
  return chain(cache(options.cache), redisGuard(options.redis), inbox(options.inbox));
}
