import { LRUCache } from "lru-cache";
import { MAX_RETENTION_MS, requireInteger } from "../core/limits.ts";
import { inboxId } from "../core/records.ts";
import { type Guard, type Job, repeatOf, tookEffect } from "../core/guard.ts";

export interface CacheOptions {
  /** The least recently seen keys are forgotten past this. Default: 10,000. */
  maxKeys?: number;
  /** A key that was deleted from Redis or the inbox is still stopped here for this long. Default: 60,000. */
  retentionMs?: number;
}

const LAYER = "cache";

/** Remembers completed keys in this process. Another process, or this one after a restart, runs them again. */
export function cache(options: CacheOptions = {}): Guard<object, unknown, "at-least-once"> {
  const max = requireInteger("maxKeys", options.maxKeys ?? 10_000);
  const ttl = requireInteger("retentionMs", options.retentionMs ?? 60_000, 1, MAX_RETENTION_MS);
  // Long keys are hashed, so that `maxKeys` bounds memory. The others are too short to be mistaken for a hash.
  const idOf = ({ key }: Job): string => (key.length < 64 ? key : inboxId(LAYER, key));
  return {
    assurance: "at-least-once",
    open() {
      const completed = new LRUCache<string, string>({ max, ttl });
      const running = new Set<string>();
      return async (jobs, next) => {
        const fresh = new Map<Job, string>();
        for (const job of jobs) {
          const id = idOf(job);
          const recorded = completed.get(id);
          if (recorded !== undefined) job.verdict = repeatOf(job, recorded, LAYER);
          else if (running.has(id)) job.verdict = { status: "busy", layer: LAYER };
          else {
            running.add(id);
            fresh.set(job, id);
          }
        }
        if (fresh.size === 0) return;
        try {
          await next([...fresh.keys()], {});
          for (const [job, id] of fresh) if (tookEffect(job)) completed.set(id, job.payloadHash ?? "");
        } finally {
          for (const id of fresh.values()) running.delete(id);
        }
      };
    },
  };
}
