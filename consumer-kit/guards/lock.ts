import { type KeyOf, readKey } from "../core/keys.ts";
import { requireInteger } from "../core/limits.ts";
import { requireDeclared } from "../core/manifest.ts";
import type { Unchecked } from "../core/message.ts";
import { fenceKey, lockKey } from "../core/records.ts";
import { Leases } from "../stores/redis/leases.ts";
import { RedisScript } from "../stores/redis/script.ts";
import { redisStartCounter } from "../stores/redis/starts.ts";
import { backoffMs, pause } from "../core/timing.ts";
import type { Guard, GuardRun, Job } from "../core/guard.ts";
import { checkedClient, type LeaseOptions, scriptSettings } from "./redis.ts";

export interface LockOptions<Body> extends LeaseOptions {
  /** What the message is about, such as an order's id. */
  entity: KeyOf<Body>;
  /** Consumers that give one name exclude each other. Default: the consumer's own. */
  name?: string;
  /** How long to wait for the lock before giving way to other messages. It is then tried again. Default: 5,000. */
  waitMs?: number;
}

const LAYER = "lock";

/**
 * Runs one message at a time for each entity, across processes. It stops no duplicates and keeps no order. A paused
 * holder can outlive its lease: pass `fence`, which rises with each holder, to whatever must refuse the older one.
 */
export function lock<Body = Unchecked>(options: LockOptions<Body>): Guard<{ fence: number }, Body, "at-least-once"> {
  const settings = scriptSettings(options);
  const waitMs = requireInteger("waitMs", options.waitMs ?? 5000, 0);
  return {
    assurance: "at-least-once",
    keyless: true,
    single: true,
    async open(host) {
      const name = options.name ?? host.consumer;
      if (options.name !== undefined) requireDeclared(host.redisNames, "lock", name);
      const client = await checkedClient(options, host, settings);
      const script = new RedisScript(client, settings, host.redisNames && fenceKey(name));
      const leases = new Leases(script, settings.leaseMs, host, (job) => job.loseLease(LAYER));
      const run: GuardRun<{ fence: number }, Body> = async (jobs, next) => {
        const [job] = jobs as [Job<Body>];
        const key = lockKey(name, readKey(job.message, options.entity, "lock's entity"));
        const deadline = performance.now() + waitMs;
        for (let tries = 0; ; tries++) {
          const lease = leases.create(job, key);
          let fence;
          try {
            fence = await script.run("lock", key, lease.token);
            if (typeof fence === "number") {
              leases.hold(lease);
              return await next(jobs, { fence });
            }
          } finally {
            if (typeof fence !== "string") await leases.release(lease);
          }
          const leftMs = deadline - performance.now();
          if (leftMs <= 0 || host.closed.aborted) return void (job.verdict = { status: "busy", layer: LAYER });
          await pause(Math.min(leftMs, backoffMs(tries, 5, 100)), host.closed);
        }
      };
      return Object.assign(run, { starts: redisStartCounter(client, host.consumer) });
    },
  };
}
