import type { StandardSchemaV1 } from "@standard-schema/spec";
import type { Assurance, Guard } from "../core/guard.ts";
import { type KeyOf, keyPart } from "../core/keys.ts";
import { requireInteger } from "../core/limits.ts";
import { entry, type Manifest } from "../core/manifest.ts";
import { type Decoder, messageReader, type Unchecked } from "../core/message.ts";
import { consumerName } from "../core/records.ts";
import type { FailureRoutes } from "./retry-router.ts";

export interface ConsumeOptions<Body = Unchecked, Context = object, Promised extends Assurance = Assurance> {
  /** What keeps a duplicate from the handler. Say `unguarded()` to have nothing. */
  guard: Guard<Context, NoInfer<Body>, Promised>;
  /** What makes two messages the same. Default: the message id. */
  key?: KeyOf<Body>;
  /** Parks a message whose key was completed with other bytes in its body. Default: false. */
  detectConflicts?: boolean;
  /** Scopes the keys: consumers of one name share their records, and a new name forgets them. Default: `VHOST/QUEUE`. */
  name?: string;
  /** Default: `json`. */
  decode?: Decoder;
  /** A Standard Schema, such as one of Zod's. A body that fails it is parked. */
  schema?: StandardSchemaV1<unknown, Body>;
  /** How many deliveries the broker may hand over unacknowledged. Default: 100, or more if `concurrency` needs it. */
  prefetch?: number;
  /** How many handlers may run at once. Default: as many as `prefetch`, or 2 for batches. */
  concurrency?: number;
  /** A handler that takes longer is aborted and charged an attempt. Default: 60,000. */
  timeoutMs?: number;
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
  guard: Guard;
  read: ReturnType<typeof messageReader>;
  key: KeyOf | undefined;
  detectConflicts: boolean;
  batches: boolean;
  batchSize: number;
  prefetch: number;
  concurrency: number;
  timeoutMs: number;
  retry: FailureRoutes;
}

/** AMQP counts prefetch in 16 bits. */
const MAX_PREFETCH = 65_535;

export function plan(
  queue: string,
  options: BatchOptions,
  batches: boolean,
  vhost: string | undefined,
  manifest: Manifest,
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
  const retry = options.retry ?? entry(manifest.queues, queue)?.retry;
  if (!retry) {
    const known = Object.keys(manifest.queues).filter((name) => manifest.queues[name]?.retry);
    throw new Error(
      `Nothing says where failed messages of queue "${queue}" go. List it in the app's \`consumes\`, or pass \`retry\`` +
        (known.length > 0 ? `. This app consumes: ${known.join(", ")}` : ""),
    );
  }
  const name = options.name ?? (vhost === undefined ? undefined : consumerName(vhost, queue));
  if (name === undefined)
    throw new TypeError("With your own AMQP connection, give each consumer a `name` to scope its keys");

  const batchSize = batches ? requireInteger("batchSize", options.batchSize ?? 250, 1, 10_000) : 1;
  const chosen = options.concurrency ?? (batches ? 2 : undefined);
  const concurrency = chosen === undefined ? undefined : requireInteger("concurrency", chosen, 1, MAX_PREFETCH);
  const enough = Math.min(Math.max(100, (concurrency ?? 0) * batchSize), MAX_PREFETCH);
  const prefetch = requireInteger("prefetch", options.prefetch ?? enough, 1, MAX_PREFETCH);
  return {
    queue,
    name: keyPart(name, "consumer's name"),
    guard,
    read: messageReader(options.decode ?? "json", options.schema),
    key: options.key,
    detectConflicts: options.detectConflicts ?? false,
    batches,
    batchSize,
    prefetch,
    concurrency: concurrency ?? prefetch,
    timeoutMs: requireInteger("timeoutMs", options.timeoutMs ?? 60_000),
    retry,
  };
}
