/** Messages a second through the kit, beside its peers. */
import { randomUUID } from "node:crypto";
import type { ConfirmChannel, Options } from "amqplib";
import type { RowDataPacket } from "mysql2/promise";
import { BROKER_KEY_HEADER } from "../consumer-kit/core/headers.ts";
import { brokerKey } from "../consumer-kit/core/records.ts";
import { consumers, type Start } from "./consumers.ts";
import { assertCount, type Comparison, comparison, type Contender, interleave } from "./rounds.ts";
import { type Sample, sample } from "./sample.ts";
import { EXCHANGE, fill, payment, QUEUE, type Workbench } from "./workbench.ts";

/** The kit's default. */
const PUBLISH_WINDOW = 1000;

export const newIds = (count: number): string[] => Array.from({ length: count }, () => randomUUID());

/** Each key twice, a thousand messages apart. */
const halfDuplicates = (count: number): string[] =>
  Array.from({ length: count / 2000 }, () => newIds(1000)).flatMap((ids) => [...ids, ...ids]);

/** Queues these messages, then times a consumer from its start to its last acknowledgement. */
export async function drain(bench: Workbench, start: Start, ids: string[]): Promise<Sample> {
  await fill(bench, ids);
  let [handled, settled] = [0, 0];
  const result = await sample(ids.length, async () => {
    let finish = (): void => undefined;
    const finished = new Promise<void>((resolve) => (finish = resolve));
    const stop = await start(bench, { handled: () => handled++, settled: () => ++settled === ids.length && finish() });
    await finished;
    await stop();
  });
  assertCount("messages handled", handled, start === consumers.bare ? ids.length : new Set(ids).size);
  assertCount("messages left", (await bench.channel.checkQueue(QUEUE)).messageCount, 0);
  return result;
}

export async function consuming(bench: Workbench, duplicates: boolean): Promise<Record<string, Comparison>> {
  const ids = duplicates ? halfDuplicates : newIds;
  const onRedis = (start: Start) => async (): Promise<Sample> => {
    await bench.redis.flushAll();
    return drain(bench, start, ids(30_000));
  };
  const onMysql = (start: Start, messages: number) => async (): Promise<Sample> => {
    for (const table of ["ledger", "processed", "oncemq_inbox"]) await bench.pool.query("TRUNCATE ??", [table]);
    const result = await drain(bench, start, ids(messages));
    const [[row]] = await bench.pool.query<RowDataPacket[]>("SELECT COUNT(*) AS count FROM ledger");
    assertCount("rows", Number(row?.count), duplicates ? messages / 2 : messages);
    return result;
  };
  const { bare, redis, powertools, handwritten, inbox, plainInbox, ordered, batch } = consumers;
  const first = await interleave({ bare: onRedis(bare), redis: onRedis(redis), powertools: onRedis(powertools) });
  const second = await interleave({
    handwritten: onMysql(handwritten, 6000),
    inbox: onMysql(inbox, 6000),
    plainInbox: onMysql(plainInbox, 6000),
    ordered: onMysql(ordered, 6000),
    batch: onMysql(batch, 30_000),
  });
  return {
    redisVsBare: comparison(first, "redis", "bare"),
    redisVsPowertools: comparison(first, "redis", "powertools"),
    inboxVsHandwritten: comparison(second, "inbox", "handwritten"),
    plainInboxVsHandwritten: comparison(second, "plainInbox", "handwritten"),
    orderedVsUnordered: comparison(second, "ordered", "inbox"),
    batchVsHandwritten: comparison(second, "batch", "handwritten"),
  };
}

function withAmqplib(channel: ConfirmChannel, id: string, options: Options.Publish): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const body = Buffer.from(JSON.stringify(payment(id)));
    channel.publish(EXCHANGE, QUEUE, body, options, (error) => (error ? reject(error as Error) : resolve(id)));
  });
}

/** Publishes one payment, and resolves at its confirm. */
export type Publish = (bench: Workbench, id: string) => Promise<unknown>;

export const publishers = {
  kit: ({ kit }, id) => kit.publish(EXCHANGE, QUEUE, payment(id)),
  bare: ({ channel }, id) => withAmqplib(channel, id, { persistent: true }),
  /** Puts on the wire what the kit does, which shows the broker's share of the kit's cost. */
  keyed: ({ channel }, id) =>
    withAmqplib(channel, id, {
      persistent: true,
      mandatory: true,
      messageId: id,
      contentType: "application/json",
      headers: { [BROKER_KEY_HEADER]: brokerKey(EXCHANGE, QUEUE, id) },
    }),
} satisfies Record<string, Publish>;

export async function publishAll(bench: Workbench, publish: Publish, count: number): Promise<Sample> {
  const next = newIds(count).values();
  const lane = async (): Promise<void> => {
    for (const id of next) await publish(bench, id);
  };
  const result = await sample(count, () => Promise.all(Array.from({ length: PUBLISH_WINDOW }, lane)));
  assertCount("messages stored", (await bench.channel.purgeQueue(QUEUE)).messageCount, count);
  return result;
}

export async function publishing(bench: Workbench): Promise<Record<string, Comparison>> {
  const contender =
    (publish: Publish): Contender =>
    () =>
      publishAll(bench, publish, 30_000);
  const { kit, bare, keyed } = publishers;
  const rounds = await interleave({ kit: contender(kit), bare: contender(bare), keyed: contender(keyed) });
  return { publishVsBare: comparison(rounds, "kit", "bare"), publishVsKeyed: comparison(rounds, "kit", "keyed") };
}
