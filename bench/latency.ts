/** How long a lone message takes, at 100 a second. */
import { setInterval } from "node:timers/promises";
import { consumers, type Start } from "./consumers.ts";
import { assertCount, interleave, percentile } from "./rounds.ts";
import { newIds, type Publish, publishers } from "./throughput.ts";
import { fill, QUEUE, type Workbench } from "./workbench.ts";

const MESSAGES_A_ROUND = 150;

async function paced(send: (id: string) => Promise<unknown>): Promise<void> {
  const [ids, sent] = [newIds(MESSAGES_A_ROUND), [] as Promise<unknown>[]];
  for await (const next of setInterval(10, () => ids.pop() as string)) {
    if (sent.push(send(next())) === MESSAGES_A_ROUND) break;
  }
  await Promise.all(sent);
}

/** From the publish to the start of the handler. */
async function delivery(bench: Workbench, start: Start): Promise<number[]> {
  const waiting = new Map<string, () => void>();
  const stop = await start(bench, { handled: ({ id }) => waiting.get(id)?.(), settled: () => undefined });
  const delays: number[] = [];
  await paced(async (id) => {
    const started = performance.now();
    const handled = new Promise<void>((resolve) => waiting.set(id, resolve));
    await Promise.all([fill(bench, [id]), handled.then(() => delays.push(performance.now() - started))]);
  });
  await stop();
  return delays;
}

/** From the publish to its confirm. */
async function confirm(bench: Workbench, publish: Publish): Promise<number[]> {
  const delays: number[] = [];
  await paced(async (id) => {
    const started = performance.now();
    await publish(bench, id);
    delays.push(performance.now() - started);
  });
  assertCount("messages stored", (await bench.channel.purgeQueue(QUEUE)).messageCount, MESSAGES_A_ROUND);
  return delays;
}

export async function latency(bench: Workbench): Promise<Record<string, { p50Ms: number; p99Ms: number }>> {
  const contenders = {
    consumeBare: () => delivery(bench, consumers.bare),
    consumeRedis: () => delivery(bench, consumers.redis),
    consumeInbox: () => delivery(bench, consumers.inbox),
    consumeBatch: () => delivery(bench, consumers.batch),
    publishBare: () => confirm(bench, publishers.bare),
    publishKit: () => confirm(bench, publishers.kit),
  };
  const rounds = await interleave(contenders);
  const entries = Object.keys(contenders).map((name) => {
    const delays = rounds.flatMap((round) => round[name as keyof typeof contenders]);
    return [name, { p50Ms: percentile(delays, 50), p99Ms: percentile(delays, 99) }] as const;
  });
  return Object.fromEntries(entries);
}
