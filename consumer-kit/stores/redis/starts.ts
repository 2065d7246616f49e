import type { StartCounter } from "../../core/guard.ts";
import { DAY_MS } from "../../core/limits.ts";
import type { Redis } from "../../core/peers.ts";

const COUNT = "local n = redis.call('INCR', KEYS[1]) redis.call('PEXPIRE', KEYS[1], ARGV[1]) return n";

export function redisStartCounter(client: Redis, consumer: string): StartCounter {
  const name = (key: string): string => `oncemq:${consumer}:starts:${key}`;
  return {
    count: async (key) => Number(await client.eval(COUNT, 1, name(key), DAY_MS)),
    forget: async (key) => void (await client.del(name(key))),
  };
}
