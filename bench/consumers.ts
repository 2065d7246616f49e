/** The kit's consumers and their peers. Each parses every message, and tells the tally what it ran and acknowledged. */
import {
  IdempotencyAlreadyInProgressError,
  IdempotencyConfig,
  makeIdempotent,
} from "@aws-lambda-powertools/idempotency";
import { CachePersistenceLayer } from "@aws-lambda-powertools/idempotency/cache";
import type { Channel, ConsumeMessage } from "amqplib";
import { type Consumer, inbox, type OutcomeEvent, redisGuard, type Transaction } from "../consumer-kit/index.ts";
import { type Payment, PREFETCH, QUEUE, type Workbench } from "./workbench.ts";

export interface Tally {
  /** The handler has this payment. */
  handled(payment: Payment): void;
  /** A message is done with, as processed or as a duplicate. */
  settled(): void;
}

/** Starts to consume, and gives the way to stop once every acknowledgement is sent. */
export type Start = (bench: Workbench, tally: Tally) => Promise<() => Promise<void>>;

const INSERT = "INSERT INTO ledger (id, amount) VALUES (?, ?)";

async function withAmqplib(
  { connection }: Workbench,
  onMessage: (payment: Payment, message: ConsumeMessage, channel: Channel) => unknown,
): ReturnType<Start> {
  const channel = await connection.createChannel();
  await channel.prefetch(PREFETCH);
  await channel.consume(QUEUE, (message) => {
    if (message) onMessage(JSON.parse(message.content.toString()) as Payment, message, channel);
  });
  return () => channel.close();
}

async function withKit({ kit }: Workbench, tally: Tally, start: () => Promise<Consumer>): ReturnType<Start> {
  const count = ({ status }: OutcomeEvent): void => {
    if (status === "processed" || status === "duplicate") tally.settled();
  };
  kit.on("outcome", count);
  const consumer = await start();
  return () => consumer.close().finally(() => kit.off("outcome", count));
}

const withInbox =
  (xa: boolean, orderBy?: (message: { body: Payment }) => string): Start =>
  (bench, tally) =>
    withKit(bench, tally, () =>
      bench.kit.consume<Payment, { tx: Transaction }>(
        QUEUE,
        { guard: inbox({ xa }), orderBy, prefetch: PREFETCH },
        ({ body }, { tx }) => {
          tally.handled(body);
          return tx.execute(INSERT, [body.id, body.amount]);
        },
      ),
    );

export const consumers = {
  bare: (bench, tally) =>
    withAmqplib(bench, (payment, message, channel) => {
      tally.handled(payment);
      channel.ack(message);
      tally.settled();
    }),

  redis: (bench, tally) =>
    withKit(bench, tally, () =>
      bench.kit.consume<Payment>(QUEUE, { guard: redisGuard(), prefetch: PREFETCH }, ({ body }) => tally.handled(body)),
    ),

  powertools: (bench, tally) => {
    const config = new IdempotencyConfig({ expiresAfterSeconds: 86_400 });
    config.registerLambdaContext({ getRemainingTimeInMillis: () => 10_000 });
    // Its key is the first argument, which spares it a JMESPath search.
    const once = makeIdempotent((_id: string, payment: Payment) => Promise.resolve(tally.handled(payment)), {
      persistenceStore: new CachePersistenceLayer({ client: bench.redis }),
      config,
    });
    return withAmqplib(bench, async (payment, message, channel) => {
      try {
        await once(payment.id, payment);
      } catch (error) {
        if (error instanceof IdempotencyAlreadyInProgressError) return channel.nack(message);
        throw error;
      }
      channel.ack(message);
      tally.settled();
    });
  },

  handwritten: (bench, tally) =>
    withAmqplib(bench, async (payment, message, channel) => {
      const mysql = await bench.pool.getConnection();
      await mysql.query("BEGIN");
      const [claim] = await mysql.execute("INSERT IGNORE INTO processed VALUES (?)", [payment.id]);
      if ("affectedRows" in claim && claim.affectedRows === 1) {
        tally.handled(payment);
        await mysql.execute(INSERT, [payment.id, payment.amount]);
      }
      await mysql.query("COMMIT");
      mysql.release();
      channel.ack(message);
      tally.settled();
    }),

  inbox: withInbox(true),
  plainInbox: withInbox(false),
  /** The ids are random, so each message falls on any of 1,000 keys. */
  ordered: withInbox(true, ({ body }) => String(parseInt(body.id.slice(0, 8), 16) % 1000)),

  batch: (bench, tally) =>
    withKit(bench, tally, () =>
      bench.kit.consumeBatch<Payment, { tx: Transaction }>(
        QUEUE,
        { guard: inbox(), prefetch: PREFETCH },
        (messages, { tx }) => {
          for (const { body } of messages) tally.handled(body);
          return tx.query("INSERT INTO ledger (id, amount) VALUES ?", [
            messages.map(({ body }) => [body.id, body.amount]),
          ]);
        },
      ),
    ),
} satisfies Record<string, Start>;
