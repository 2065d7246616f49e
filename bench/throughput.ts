/** Messages a second through the kit, beside its peers. */
import { randomUUID } from "node:crypto";
import type { RowDataPacket } from "mysql2/promise";
import { consumers, type Start } from "./consumers.ts";
import { assertCount, type Comparison, comparison, type Contender, interleave, seconds } from "./rounds.ts";
import { EXCHANGE, fill, payment, QUEUE, type Workbench } from "./workbench.ts";

/** The kit's default. */
const PUBLISH_WINDOW = 1000;

export const newIds = (count: number): string[] => Array.from({ length: count }, () => randomUUID());

/** Each key twice, a thousand messages apart. */
const halfDuplicates = (count: number): string[] =>
  Array.from({ length: count / 2000 }, () => newIds(1000)).flatMap((ids) => [...ids, ...ids]);

/** Queues these messages, then times a consumer from its start to its last acknowledgement. */
export async function drain(bench: Workbench, start: Start, ids: string[]): Promise<number> {
  await fill(bench, ids);
  let [handled, settled] = [0, 0];
  const elapsed = await seconds(async () => {
    let finish = (): void => undefined;
    const finished = new Promise<void>((resolve) => (finish = resolve));
    const stop = await start(bench, { handled: () => handled++, settled: () => ++settled === ids.length && finish() });
    await finished;
    await stop();
  });
  assertCount("messages handled", handled, start === consumers.bare ? ids.length : new Set(ids).size);
  assertCount("messages left", (await bench.channel.checkQueue(QUEUE)).messageCount, 0);
  return ids.length / elapsed;
}

export async function consuming(bench: Workbench, duplicates: boolean): Promise<Record<string, Comparison>> {
  const ids = duplicates ? halfDuplicates : newIds;
  const onRedis = (start: Start) => async (): Promise<number> => {
    await bench.redis.flushAll();
    return drain(bench, start, ids(30_000));
  };
  const onMysql = (start: Start, messages: number) => async (): Promise<number> => {
    for (const table of ["ledger", "processed", "oncemq_inbox"]) await bench.pool.query("TRUNCATE ??", [table]);
    const perSecond = await drain(bench, start, ids(messages));
    const [[row]] = await bench.pool.query<RowDataPacket[]>("SELECT COUNT(*) AS count FROM ledger");
    assertCount("rows", Number(row?.count), duplicates ? messages / 2 : messages);
    return perSecond;
  };
  const { bare, redis, powertools, handwritten, inbox, batch } = consumers;
  const first = await interleave({ bare: onRedis(bare), redis: onRedis(redis), powertools: onRedis(powertools) });
  const second = await interleave({
    handwritten: onMysql(handwritten, 6000),
    inbox: onMysql(inbox, 6000),
    batch: onMysql(batch, 30_000),
  });
  return {
    redisVsBare: comparison(first, "redis", "bare"),
    redisVsPowertools: comparison(first, "redis", "powertools"),
    inboxVsHandwritten: comparison(second, "inbox", "handwritten"),
    batchVsHandwritten: comparison(second, "batch", "handwritten"),
  };
}

/** Each publishes one payment, and resolves at its confirm. */
export const publishers = {
  kit: ({ kit }: Workbench, id: string): Promise<unknown> => kit.publish(EXCHANGE, QUEUE, payment(id)),
  bare: ({ channel }: Workbench, id: string): Promise<unknown> =>
    new Promise((resolve, reject) => {
      const body = Buffer.from(JSON.stringify(payment(id)));
      channel.publish(EXCHANGE, QUEUE, body, { persistent: true }, (error) =>
        error ? reject(error as Error) : resolve(id),
      );
    }),
};

export async function publishing(bench: Workbench): Promise<Comparison> {
  const contender =
    (publish: (typeof publishers)["kit"]): Contender =>
    async () => {
      const ids = newIds(30_000);
      const next = ids.values();
      const lane = async (): Promise<void> => {
        for (const id of next) await publish(bench, id);
      };
      const elapsed = await seconds(() => Promise.all(Array.from({ length: PUBLISH_WINDOW }, lane)));
      assertCount("messages stored", (await bench.channel.purgeQueue(QUEUE)).messageCount, ids.length);
      return ids.length / elapsed;
    };
  return comparison(
    await interleave({ kit: contender(publishers.kit), bare: contender(publishers.bare) }),
    "kit",
    "bare",
  );
}
