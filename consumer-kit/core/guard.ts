import type { Database } from "./database.ts";
import type { RedisNames } from "./manifest.ts";
import type { Message, Unchecked } from "./message.ts";
import type { Pool, Redis } from "./peers.ts";
import type { OutboxPublish } from "./publish-options.ts";

/**
 * What a guard promises about a handler's effects. No guard loses a message.
 * - `at-least-once`: every duplicate and redelivery may run the handler again.
 * - `rare-repeats`: duplicates are stopped, but a crash at the wrong moment or a lost record repeats the effect.
 * - `exactly-once`: writes made through `tx` happen once. Effects outside it may repeat.
 */
export type Assurance = "at-least-once" | "rare-repeats" | "exactly-once";

/** Why a guard keeps a message from the handler. `layer` names the guard in events and metrics. */
export type Verdict =
  /** Its effect has happened, or is out of date. It is acknowledged. */
  | { status: "duplicate" | "stale"; layer: string }
  /** Someone else is at work on it. It is held and offered again, at no cost in attempts. */
  | { status: "busy"; layer: string }
  /** It is retried like a failure (`too-early`), or parked (`conflict`). */
  | {
      status: "too-early" | "conflict";
      layer: string;
      detail: string;
      /** @internal The version that the row has now. */
      rowVersion?: string | null;
    };

/** One message on its way through the guards. */
export interface Job<Body = Unchecked> {
  readonly message: Message<Body>;
  readonly key: string;
  /** The body's SHA-256 in hex, when the consumer detects conflicts. */
  readonly payloadHash: string | undefined;
  /** Set by the guard that stops the job. */
  verdict: Verdict | undefined;
  /** True when the handler timed out and may still be running, so a claim is best left to expire. */
  readonly abandoned: boolean;
  /** @internal Its handler must not start, because the consumer is closing or the broker has taken the message back. */
  readonly recalled?: boolean;
  /** Tells the handler, through its signal, that a claim has passed to someone else. */
  loseLease(layer: string): void;
}

/**
 * Gives each job a verdict or passes it to `next`, which runs the inner guards and the handler. Jobs that have no
 * verdict once `next` has resolved took effect. A handler's error must be rethrown. Throw a `StoreError` for an outage.
 * `jobs` holds one job, unless the consumer takes batches.
 */
export interface GuardRun<Context, Body = Unchecked> {
  (jobs: Job<Body>[], next: (fresh: Job[], context: Context) => Promise<void>): Promise<void>;
  /** @internal Where the consumer counts starts, to find a message that kills the process. */
  starts?: StartCounter;
}

export interface StartCounter {
  /** Durably records one more start, and returns how many there are. */
  count(key: string): Promise<number>;
  forget(key: string): Promise<void>;
}

export interface Guard<Context = object, Body = Unchecked, Promised extends Assurance = Assurance> {
  readonly assurance: Promised;
  /** It never reads `job.key`, so a message needs none. */
  readonly keyless?: boolean;
  /** It cannot take a batch. */
  readonly single?: boolean;
  /** It commits after `next`, so no guard that records success may run inside it. */
  readonly transactional?: boolean;
  /** @internal Messages of one row wait for each other, in delivery order. */
  readonly rowOf?: (message: Message<Body>) => { id: string; version: bigint | undefined };
  /** Called once for each consumer. */
  open(host: GuardHost): GuardRun<Context, Body> | Promise<GuardRun<Context, Body>>;
}

/** The kit's outbox, as a SQL guard uses it. */
export interface GuardOutbox {
  /** Starts relaying from the guard's database, which is the `source` of the other methods too. */
  open(source: Database | Pool): Promise<void>;
  /** Runs a handler with the `publish` that adds rows in `tx`. `onLate` hears of a call after the handler has ended. */
  lend(
    source: object,
    tx: unknown,
    handler: (publish: OutboxPublish) => Promise<void>,
    listeners: { onAdd: () => void; onLate: (error: Error) => void },
  ): Promise<void>;
  /** A handler's transaction with outbox rows has ended. */
  wake(source: object): void;
}

/** What a consumer offers its guard. */
export interface GuardHost {
  /** The name that scopes keys. */
  readonly consumer: string;
  /** @internal How many handlers the consumer runs at once. */
  readonly concurrency?: number;
  /** An inner guard stops every repeat, so this one may step aside when its store is down. */
  readonly backed: boolean;
  /** Aborts when the consumer has stopped. */
  readonly closed: AbortSignal;
  /** What `connect()` was given as `database`. Without one, the kit's database is `mysql()`. */
  readonly database?: Database;
  /** @internal */
  readonly outbox?: GuardOutbox;
  /** @internal */
  readonly redisNames?: RedisNames;
  redis(): Promise<Redis>;
  mysql(): Promise<Pool>;
  /** Reports a store's error that the guard works around. */
  storeError(store: string, cause: unknown): void;
  /** Reports trouble with some messages as a `problem` event that names them and their queue. */
  problem?(what: string, cause: unknown, jobs?: Job[]): void;
  /** Reports a lost claim without disturbing the handler. */
  leaseLost(job: Job, layer: string): void;
  /** Work that `close()` should wait for. */
  waitUntil(work: Promise<unknown>): void;
}

/** Whether a job's key may be recorded as completed, once `next` has resolved. */
export const tookEffect = ({ verdict }: Job): boolean => verdict === undefined || verdict.status === "duplicate";

/** The verdict on a job whose key is recorded as completed. */
export function repeatOf(job: Job, recordedHash: string | undefined, layer: string): Verdict {
  return recordedHash && job.payloadHash && recordedHash !== job.payloadHash
    ? { status: "conflict", layer, detail: "Its key was already processed with a different payload" }
    : { status: "duplicate", layer };
}

/** Runs the handler for every delivery, duplicates included. For a handler that is idempotent by itself. */
export function unguarded(): Guard<object, unknown, "at-least-once"> {
  return { assurance: "at-least-once", keyless: true, open: () => (jobs, next) => next(jobs, {}) };
}
