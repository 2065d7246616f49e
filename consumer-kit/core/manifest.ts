/**
 * What the kit needs to know about the broker objects that an app uses. A stack hands it over in `ONCEMQ_TOPOLOGY`,
 * as base64url of this JSON. Running services hold old copies, so fields are only ever added.
 */
export interface Manifest {
  version: 1;
  /** Absent when unknown; the kit then assumes the weaker one. */
  plugin?: "bundled" | "community";
  /** Every exchange that the app's publishes can pass through, under its name on the broker. */
  exchanges: Record<string, ExchangeInfo>;
  /** Every queue that the app consumes or that its publishes can reach. */
  queues: Record<string, QueueInfo>;
  /** Present when the app has an outbox table. */
  outbox?: true;
  /** The exchanges that the app may publish to. Present for an app with an outbox, and never for the administrator. */
  publishes?: string[];
  /** Present when the app has a Redis user of its own. */
  redis?: RedisNames;
}

/** The names whose keys an app's Redis user can reach. */
export interface RedisNames {
  consumers: string[];
  locks: string[];
}

export interface ExchangeInfo {
  /** The type on the broker, which is `x-message-deduplication` for a dedup exchange. */
  type: string;
  alternateExchange?: string;
  /** How long a dedup exchange remembers a key. */
  windowMs?: number;
  bindings: { to: "queue" | "exchange"; name: string; key: string; arguments?: Record<string, unknown> }[];
}

export interface QueueInfo {
  /** `classic`, `quorum` or `stream`. */
  type: string;
  /** Whether it is a classic dedup queue, which nacks a duplicate. */
  dedupe: boolean;
  /** Present for a quorum queue with `dedupe`. It acks a duplicate, and remembers only the keys of stored messages. */
  gated?: true;
  /** Whether a length or size limit can make it refuse a publish. */
  bounded: boolean;
  /** This and the fields below are present only for a queue that the app consumes. */
  retry?: RetryRoutes;
  /** Present when the queue delivers to a single active consumer. */
  ordered?: true;
  /** A quorum queue's effective delivery limit, or -1 for none. Absent for the default of 20, or when unknown. */
  deliveryLimit?: number;
  /** The effective consumer timeout, where an argument or a policy sets one. The broker's default is 30 minutes. */
  consumerTimeoutMs?: number;
}

/** How to reach a queue's delay queues and its parked queue: routing keys of one exchange that only it uses. */
export interface RetryRoutes {
  exchange: string;
  /** One for each further attempt, in order. */
  delays: { delayMs: number; key: string }[];
  /** Leads straight back to the queue. */
  readyKey: string;
  parkedKey: string;
  parkedQueue: string;
}

/** An entry of a record from JSON, where a name such as "constructor" must not find the prototype's. */
export function entry<T>(record: Record<string, T>, name: string): T | undefined {
  return Object.hasOwn(record, name) ? record[name] : undefined;
}

/** Redis would refuse the keys of an undeclared name at each message, and the consumer would wait as for an outage. */
export function requireDeclared(names: RedisNames | undefined, kind: "consumer" | "lock", name: string): void {
  const declared = names?.[`${kind}s`];
  if (!declared || declared.includes(name)) return;
  throw new Error(
    `This app's Redis user may not use the ${kind} name ${JSON.stringify(name)}. Add it to the app's ` +
      `\`${kind}Names\` in the topology, run "oncemq up", and start with the new variables of "oncemq env"`,
  );
}
