import type { Outgoing } from "../broker/confirm-sender.ts";
import type { BatchOptions } from "../consumer/options.ts";
import type { Database, Transaction } from "../core/database.ts";
import type { OutcomeEvent } from "../core/events.ts";
import type { Guard, GuardHost } from "../core/guard.ts";
import { HEADERS } from "../core/headers.ts";
import { parseOrUndefined } from "../core/json.ts";
import { entry, type Manifest, type RetryRoutes } from "../core/manifest.ts";
import type { Unchecked } from "../core/message.ts";
import { ConnectedKit, type Kit } from "../kit.ts";
import { outgoing, type PublishOptions } from "../publisher/outgoing.ts";
import { publisherLimits } from "../publisher/publisher.ts";
import { type ConnectOptions, readManifest } from "../settings.ts";
import { MemoryBroker } from "./memory-broker.ts";

/** What the harness reads of a topology. The result of `defineTopology` has this shape. */
interface TestTopology {
  vhost?: string;
  queues: Record<string, { retry?: readonly number[]; ordered?: boolean }>;
}

export interface TestKitOptions extends Omit<ConnectOptions, "amqp"> {
  /** Gives each queue its retries and its order. Default: the manifest, and no retries for a queue that it lacks. */
  topology?: TestTopology;
}

export interface DeliverOptions extends PublishOptions {
  /** Default: the empty name. */
  exchange?: string;
  /** Default: the queue's name. */
  routingKey?: string;
  /** The service dies just before its first acknowledgement: its guards lose their memory, and the message comes again. */
  crashBeforeAck?: boolean;
}

interface SentMessage {
  exchange: string;
  routingKey: string;
  messageId: string | undefined;
  headers: Record<string, unknown>;
  /** Parsed if it is JSON, and bytes otherwise. */
  body: Unchecked;
}

interface ParkedMessage extends SentMessage {
  queue: string;
  reason: string;
  error: string;
  attempts: number;
}

export interface TestKit<Tx = Transaction> {
  /** Give it to the code under test, and close it after the test. */
  kit: Kit<Tx>;
  /**
   * Puts a message in a queue, and resolves with its outcomes once it is finished. Retries follow without their delays.
   * To deliver a message again, pass the same `messageId`.
   */
  deliver: (queue: string, body: unknown, options?: DeliverOptions) => Promise<OutcomeEvent[]>;
  /** What the service has published, directly or through its outbox. These messages are routed to no queue. */
  published: SentMessage[];
  parked: ParkedMessage[];
}

/** A kit whose broker is in memory. Its consume loop, guards and databases are the real ones. */
export function testKit<Tx>(options: TestKitOptions & { database: Database<Tx> }): Promise<TestKit<Tx>>;
export function testKit(options?: TestKitOptions): Promise<TestKit>;
export async function testKit({ topology, ...options }: TestKitOptions = {}): Promise<TestKit> {
  const manifest = withTopology(readManifest(options, options.env ?? process.env), topology);
  const published: SentMessage[] = [];
  const parked: ParkedMessage[] = [];
  const parkedKeys = new Map<string, string>();
  const reopeners: (() => Promise<void>)[] = [];

  const broker = new MemoryBroker({
    published: (message) => published.push(sentMessage(message)),
    copied(queue, copy) {
      if (copy.routingKey !== parkedKeys.get(queue)) return true;
      parked.push(parkedMessage(queue, copy));
      return false;
    },
  });
  const vhost = topology?.vhost ?? "test";
  const open = (): Promise<MemoryBroker> => Promise.resolve(broker);
  const kit = await ConnectedKit.open({ ...options, manifest }, { vhost, open, skipsDelays: true });

  for (const method of ["consume", "consumeBatch"] as const) {
    const start = kit[method].bind(kit);
    kit[method] = (queue, given: Partial<BatchOptions>, handler) => {
      const retry = given.retry ?? entry(manifest.queues, queue)?.retry ?? retryRoutes(queue, []);
      parkedKeys.set(queue, retry.parkedKey);
      return start(queue, { ...given, retry, guard: given.guard && reopening(given.guard, reopeners) }, handler);
    };
  }

  const { maxMessageBytes } = publisherLimits(options.publisher);
  const crash = (): Promise<unknown> => Promise.all(reopeners.map((reopen) => reopen()));
  const recorders = new Set<(outcome: OutcomeEvent) => void>();
  kit.on("outcome", (outcome) => recorders.forEach((record) => record(outcome)));

  async function deliver(queue: string, body: unknown, given: DeliverOptions = {}): Promise<OutcomeEvent[]> {
    const message = outgoing(given.exchange ?? "", given.routingKey ?? queue, body, given, maxMessageBytes);
    const outcomes: OutcomeEvent[] = [];
    const record = (outcome: OutcomeEvent): void => {
      if (outcome.queue === queue && outcome.messageId === message.messageId) outcomes.push(outcome);
    };
    recorders.add(record);
    try {
      await broker.enqueue(queue, message, given.crashBeforeAck ? crash : undefined);
    } finally {
      recorders.delete(record);
    }
    await kit.flushOutbox();
    return outcomes;
  }

  return { kit, deliver, published, parked };
}

/** A guard that can be opened anew, as it would be in a restarted process. No simulated crash counts as a real one. */
function reopening(guard: Guard, reopeners: (() => Promise<void>)[]): Guard {
  const starts = { count: () => Promise.resolve(1), forget: () => Promise.resolve() };
  async function open(host: GuardHost): Promise<Awaited<ReturnType<Guard["open"]>>> {
    let run = await guard.open(host);
    reopeners.push(async () => void (host.closed.aborted || (run = await guard.open(host))));
    return Object.assign((...args: Parameters<typeof run>) => run(...args), { starts });
  }
  return Object.assign(Object.create(guard) as Guard, { open });
}

function withTopology(manifest: Manifest, topology: TestTopology | undefined): Manifest {
  const queues = Object.entries(topology?.queues ?? {}).map(([name, { retry = [], ordered }]) => {
    const info = { type: "classic", dedupe: false, bounded: false, retry: retryRoutes(name, retry) };
    return [name, ordered ? { ...info, ordered } : info] as const;
  });
  return { ...manifest, queues: { ...manifest.queues, ...Object.fromEntries(queues) } };
}

function retryRoutes(queue: string, delaysMs: readonly number[]): RetryRoutes {
  const delays = delaysMs.map((delayMs) => ({ delayMs, key: "delay" }));
  return { exchange: `${queue}.retry`, delays, readyKey: "ready", parkedKey: "parked", parkedQueue: `${queue}.parked` };
}

function sentMessage({ exchange, routingKey, content, options }: Outgoing): SentMessage {
  const parsed = options.contentType?.includes("json") ? parseOrUndefined(content.toString()) : undefined;
  // A message may have been parked because it is not JSON.
  const body = parsed === undefined ? content : parsed;
  return { exchange, routingKey, messageId: options.messageId, headers: options.headers ?? {}, body };
}

function parkedMessage(queue: string, copy: Outgoing): ParkedMessage {
  const message = sentMessage(copy);
  const { headers } = message;
  return {
    ...message,
    queue,
    exchange: headers[HEADERS.exchange] as string,
    routingKey: headers[HEADERS.routingKey] as string,
    reason: headers[HEADERS.reason] as string,
    error: headers[HEADERS.error] as string,
    attempts: headers[HEADERS.attempts] as number,
  };
}
