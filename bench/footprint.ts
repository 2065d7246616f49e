/** What keys take in the stores, and what a consumer takes as it runs. */
import type { RowDataPacket } from "mysql2/promise";
import { consumers } from "./consumers.ts";
import { assertCount } from "./rounds.ts";
import { drain, newIds } from "./throughput.ts";
import { fill, type Workbench } from "./workbench.ts";

const KEYS = 100_000;

export async function bytesPerKey(bench: Workbench): Promise<{ redis: number; mysql: number }> {
  const redisBytes = async (): Promise<number> => {
    const memory = await bench.redis.info("memory");
    const field = (name: string): number => Number(new RegExp(`^${name}:(\\d+)`, "m").exec(memory)?.[1]);
    return field("used_memory") - field("mem_total_replication_buffers") - field("mem_aof_buffer");
  };
  await bench.redis.flushAll();
  const before = await redisBytes();
  await drain(bench, consumers.redis, newIds(KEYS));
  const redis = ((await redisBytes()) - before) / KEYS;

  await bench.pool.query("TRUNCATE oncemq_inbox");
  await drain(bench, consumers.batch, newIds(KEYS));
  await bench.pool.query("ANALYZE TABLE oncemq_inbox");
  const [[table]] = await bench.pool.query<RowDataPacket[]>("SHOW TABLE STATUS LIKE 'oncemq_inbox'");
  return { redis, mysql: (Number(table?.Data_length) + Number(table?.Index_length)) / KEYS };
}

/** The heap and the buffers in use, after each 100,000 of a million messages through one consumer. */
export async function consumerMegabytes(bench: Workbench): Promise<number[]> {
  if (!globalThis.gc) throw new Error("This needs node --expose-gc.");
  let [handled, settled] = [0, 0];
  let stepDone = (): void => undefined;
  const stop = await consumers.redis(bench, {
    handled: () => handled++,
    settled: () => ++settled % KEYS || stepDone(),
  });
  const samples: number[] = [];
  while (samples.length < 10) {
    await Promise.all([new Promise<void>((resolve) => (stepDone = resolve)), fill(bench, newIds(KEYS))]);
    globalThis.gc();
    const { heapUsed, external } = process.memoryUsage();
    samples.push((heapUsed + external) / 2 ** 20);
  }
  await stop();
  assertCount("messages handled", handled, 10 * KEYS);
  return samples;
}
