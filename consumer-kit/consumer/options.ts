import type { StandardSchemaV1 } from "@standard-schema/spec";
import { HandlerTimeoutError } from "../core/errors.ts";
import { endsWithin } from "../core/timing.ts";
import type { Assurance, Guard } from "../core/guard.ts";
import { type KeyOf, keyPart } from "../core/keys.ts";
import { requireInteger } from "../core/limits.ts";
import { entry, type Manifest, type RedisNames, requireDeclared, type RetryRoutes } from "../core/manifest.ts";
import { type Decoder, type KeySchemas, messageReader, type Unchecked } from "../core/message.ts";
import { consumerName } from "../core/records.ts";
import type { Interceptor } from "../core/interceptor.ts";

type FailureRoutes = Pick<RetryRoutes, "exchange" | "delays" | "parkedKey">;
export type Delay = RetryRoutes["delays"][number];

export interface ConsumeOptions<Body = Unchecked, Context = object, Promised extends Assurance = Assurance> {
  /** What keeps a duplicate from the handler. Say `unguarded()` to have nothing. */
  guard: Guard<Context, NoInfer<Body>, Promised>;
  /** What makes two messages the same. Default: the message id. */
  key?: KeyOf<Body>;
  /**
   * Messages with the same order key run one at a time, in delivery order, and a failed one is retried in its place.
   * Default: no order, or one key for all messages if the queue is `ordered`.
   */
  orderBy?: KeyOf<Body>;
  /** Parks a message whose key was completed with other bytes in its body. Default: false. */
  detectConflicts?: boolean;
  /** Scopes the keys: consumers of one name share their records, and a new name forgets them. Default: `VHOST/QUEUE`. */
  name?: string;
  /** Default: `json`. */
  decode?: Decoder;
  /** A Standard Schema, such as one of Zod's. A body that fails it is parked. */
  schema?: StandardSchemaV1<unknown, Body>;
  /** @internal Set by `typed()`, in place of `schema`. A message with any other routing key is parked. */
  keySchemas?: KeySchemas;
  /**
   * How many deliveries the broker may hand over unacknowledged. Default: 100, or more if `concurrency` needs it and
   * the consumer keeps no order. To keep order on a quorum queue, all of its consumers need the same value.
   */
  prefetch?: number;
  /** How many handlers may run at once. Default: as many as `prefetch`, or 2 for batches. */
  concurrency?: number;
  /** A handler that takes longer is aborted and charged an attempt. Default: 60,000. */
  timeoutMs?: number;
  /** The consumer reports a `stall` when it holds messages and finishes none for this long. Default: 30,000, or half of a longer `timeoutMs`. */
  stallMs?: number;
  /** Where failures go, for a queue that the stack's topology does not describe. */
  retry?: FailureRoutes;
}

export interface BatchOptions<
  Body = Unchecked,
  Context = object,
  Promised extends Assurance = Assurance,
> extends ConsumeOptions<Body, Context, Promised> {
  /** The most messages in a batch. A batch is whatever has arrived: it never waits to fill. Default: 250. */
  batchSize?: number;
}

/** A consumer's options, checked and with their defaults. */
export interface Plan {
  queue: string;
  name: string;
  redisNames: RedisNames | undefined;
  guard: Guard;
  read: ReturnType<typeof messageReader>;
  key: KeyOf | undefined;
  detectConflicts: boolean;
  batches: boolean;
  batchSize: number;
  prefetch: number;
  concurrency: number;
  timeoutMs: number;
  stallMs: number;
  orderBy: KeyOf | undefined;
  /**
   * The consumer keeps order on a queue that serves several consumers at once. A channel that the kit has given up
   * could still take messages there, and return them after later ones have run.
   */
  keepsChannel: boolean;
  /** Without `readyKey`, the consumer has no way to send a copy straight back to its queue. */
  retry: FailureRoutes & { readyKey?: string };
  /** The queue's type, if the manifest has it. */
  type: string | undefined;
  deliveryLimit: number;
  interceptors: Interceptor[];
  /** For tests: a retry in place does not wait. */
  skipDelays: boolean;
}

/** What a kit knows that its consumers' plans depend on. */
export interface PlanContext {
  vhost: string | undefined;
  manifest: Manifest;
  interceptors: Interceptor[];
  /** For tests: a retry in place does not wait. */
  skipDelays: boolean;
}

/** AMQP counts prefetch in 16 bits. */
const MAX_PREFETCH = 65_535;
/** RabbitMQ's defaults. */
const DELIVERY_LIMIT = 20;
const CONSUMER_TIMEOUT_MS = 30 * 60_000;

export function plan(
  queue: string,
  options: BatchOptions,
  batches: boolean,
  { vhost, manifest, interceptors, skipDelays }: PlanContext,
): Plan {
  const guard = (options as Partial<BatchOptions> | undefined)?.guard;
  if (typeof guard?.open !== "function") {
    throw new TypeError(
      `The consumer of "${queue}" needs a guard, such as inbox(). Pass unguarded() to go without one`,
    );
  }
  if (batches && guard.single) throw new TypeError("lock(), versioned() and uniqueColumn() cannot guard a batch");
  if (options.key !== undefined && typeof options.key !== "function") {
    throw new TypeError("key must be a function of the message, such as (m) => m.body.id or fingerprint()");
  }
  if (options.orderBy !== undefined && typeof options.orderBy !== "function") {
    throw new TypeError("orderBy must be a function of the message, such as (m) => m.body.account");
  }
  const info = entry(manifest.queues, queue);
  const retry = options.retry ?? info?.retry;
  if (!retry) {
    const known = Object.keys(manifest.queues).filter((name) => manifest.queues[name]?.retry);
    throw new Error(
      `The kit has no retry route for the failed messages of queue "${queue}". List it in the app's \`consumes\`, or pass \`retry\`` +
        (known.length > 0 ? `. This app consumes: ${known.join(", ")}` : ""),
    );
  }
  const name = options.name ?? (vhost === undefined ? undefined : consumerName(vhost, queue));
  if (name === undefined)
    throw new TypeError("With your own AMQP connection, give each consumer a `name` to scope its keys");
  // Whatever the guard is, crashes are counted in Redis under this name.
  if (options.name !== undefined) requireDeclared(manifest.redis, "consumer", keyPart(name, "consumer's name"));

  const batchSize = batches ? requireInteger("batchSize", options.batchSize ?? 250, 1, 10_000) : 1;
  const chosen = options.concurrency ?? (batches ? 2 : undefined);
  const concurrency = chosen === undefined ? undefined : requireInteger("concurrency", chosen, 1, MAX_PREFETCH);
  const orderBy = options.orderBy ?? (info?.ordered ? () => queue : undefined);
  // A quorum queue appends returned messages to those that were returned before. A consumer that takes only the first
  // of its predecessor's messages, and then ends, would put them behind the rest.
  const needed = orderBy ? 0 : (concurrency ?? 0) * batchSize;
  const enough = Math.min(Math.max(100, needed), MAX_PREFETCH);
  const prefetch = requireInteger("prefetch", options.prefetch ?? enough, 1, MAX_PREFETCH);
  const timeoutMs = requireInteger("timeoutMs", options.timeoutMs ?? 60_000);
  const deliveryLimit = info?.deliveryLimit ?? DELIVERY_LIMIT;
  if (orderBy && deliveryLimit < 0) {
    throw new RangeError(
      `The consumer of "${queue}" keeps order, but a quorum queue with no delivery limit puts returned messages last. ` +
        "Declare the queue with `ordered: true`, and without a delivery limit of -1",
    );
  }
  if (orderBy) checkRetriesFit(queue, retry.delays, timeoutMs, info?.consumerTimeoutMs ?? CONSUMER_TIMEOUT_MS);
  return {
    queue,
    name: keyPart(name, "consumer's name"),
    redisNames: manifest.redis,
    guard,
    read: withTimeout(messageReader(options.decode ?? "json", options.schema, options.keySchemas), timeoutMs),
    key: options.key,
    detectConflicts: options.detectConflicts ?? false,
    batches,
    batchSize,
    prefetch,
    concurrency: concurrency ?? prefetch,
    timeoutMs,
    stallMs: requireInteger("stallMs", options.stallMs ?? Math.max(30_000, Math.ceil(timeoutMs / 2)), 100),
    orderBy,
    keepsChannel: orderBy !== undefined && !info?.ordered,
    retry: retry.exchange === "" ? { readyKey: queue, ...retry } : retry,
    type: info?.type,
    deliveryLimit: deliveryLimit < 0 ? Infinity : deliveryLimit,
    interceptors,
    skipDelays,
  };
}

/** A message that is retried in place stays unacknowledged, and the broker closes a channel that holds one too long. */
function checkRetriesFit(queue: string, delays: Delay[], timeoutMs: number, limitMs: number): void {
  const totalMs = delays.reduce((sum, { delayMs }) => sum + delayMs + timeoutMs, timeoutMs);
  if (totalMs < limitMs) return;
  throw new RangeError(
    `The consumer of "${queue}" keeps order, so a failing message stays unacknowledged through all its retries. ` +
      `Its delays and handler timeouts add up to ${totalMs} ms, and the broker's consumer_timeout is ${limitMs} ms. ` +
      "Shorten the queue's retry delays or timeoutMs, or raise the queue's x-consumer-timeout",
  );
}

/** A decoder or a schema that never answers would hold its message for ever, and with order every later one. */
function withTimeout(read: Plan["read"], timeoutMs: number): Plan["read"] {
  return (delivery) => {
    const message = read(delivery);
    if (!(message instanceof Promise)) return message;
    return endsWithin(timeoutMs, message).then((ended) =>
      ended ? message : Promise.reject(new HandlerTimeoutError(`Decoding the body took more than ${timeoutMs} ms`)),
    );
  };
}
