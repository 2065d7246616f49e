import { type Guard, StoreError } from "../../../consumer-kit/index.ts";
import { redisKey } from "../../../consumer-kit/core/records.ts";

/**
 * The usual recipe, here to be caught out: SETNX the key, skip the message if it was set, and delete it when the
 * handler throws. The key says "done" before the work is, so a crash in between loses the message.
 */
export const setnx: Guard = {
  assurance: "at-least-once",
  async open(host) {
    const redis = await host.redis();
    return async (jobs, next) => {
      const keyOf = ({ key }: { key: string }): string => redisKey(host.consumer, key);
      const replies = await Promise.all(jobs.map((job) => redis.set(keyOf(job), "1", "EX", 86_400, "NX"))).catch(
        (cause: unknown) => {
          throw new StoreError("redis", cause);
        },
      );
      const fresh = jobs.filter((job, i) => {
        if (replies[i] === null) job.verdict = { status: "duplicate", layer: "setnx" };
        return !job.verdict;
      });
      try {
        await next(fresh, {});
      } catch (error) {
        await redis.del(fresh.map(keyOf)).catch(() => undefined);
        throw error;
      }
    };
  },
};
