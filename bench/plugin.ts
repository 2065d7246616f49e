/** What deduplication in the broker costs a publisher. Each measurement works in a vhost of its own. */
import { randomUUID } from "node:crypto";
import amqp, { type ConfirmChannel } from "amqplib";
import { api, Management } from "../infra/clients/management.ts";
import { DEDUPLICATION } from "../topology/broker-objects.ts";
import { type Comparison, comparison, type Contender, interleave, percentile } from "./rounds.ts";
import { type Sample, sample } from "./sample.ts";

export interface Broker {
  /** One a node, as an administrator. Their vhost is ignored. */
  amqpUrls: string[];
  /** With credentials. */
  managementUrl: string;
}

export interface Load {
  /** For each contender in each round. Default 30,000. */
  messages?: number;
  /** Sends every key twice, so that half of the messages are copies. */
  duplicates?: boolean;
}

/** Where to publish, and the queue in which the messages must end up. */
interface Target {
  exchange: string;
  queue: string;
  /** What the exchange is bound to, if not the queue. */
  gate?: string;
  deduplicates: boolean;
}

const UNCONFIRMED = 500;
/** Fewer than a round has, so that the cost of eviction is counted, as it is in a cache that has run for a while. */
const MAX_KEYS = 20_000;
const WINDOW_MS = 600_000;
const BODY = Buffer.from(JSON.stringify({ padding: "x".repeat(242) }));

export function dedupQueueVsPlain(broker: Broker, load: Load = {}): Promise<Comparison> {
  return inVhost(broker, 1, (channels) =>
    compare(fresh(channels, dedupQueue, load), fresh(channels, plainQueue, load)),
  );
}

export function dedupExchangeVsFanout(broker: Broker, load: Load = {}): Promise<Comparison> {
  return compareExchanges(broker, 1, load);
}

/** Publishes through three nodes at once, into a queue on the first. */
export function clusterExchangeVsFanout(broker: Broker, load: Load = {}): Promise<Comparison> {
  return compareExchanges(broker, 3, load);
}

type Latency = Record<"gatedMs" | "plainMs" | "addedMs", number>;

/**
 * Publishes through three nodes at once, into a quorum queue with and without a gate. `latency` is the median time
 * to the confirm of a lone message. `bytesPerKey` is for each node, under that load and for lone messages.
 */
export function replicatedDedupVsQuorum(
  broker: Broker,
  load: Load = {},
): Promise<Comparison & { latency: Latency; bytesPerKey: Record<"underLoad" | "lone", number> }> {
  return inVhost(broker, 3, async (channels, management, vhost) => {
    const rates = await compare(fresh(channels, gatedQueue, load), fresh(channels, quorumQueue, load));
    const gated = await bound(channels, gatedQueue);
    const bytesPerKey = async (): Promise<number> => {
      const gate = await management.get<Record<"memory" | "gate_keys", number>>(
        api`queues/${vhost}/${gated.gate as string}`,
      );
      return gate.memory / gate.gate_keys;
    };
    const latency = await confirmLatency(channels, gated, await bound(channels, quorumQueue));
    const lone = await bytesPerKey();
    await timePublishing(channels, gated, {});
    return { ...rates, latency, bytesPerKey: { underLoad: await bytesPerKey(), lone } };
  });
}

async function confirmLatency(channels: Channels, gated: Target, plain: Target): Promise<Latency> {
  const lone =
    ({ exchange }: Target) =>
    async (): Promise<number[]> => {
      const delays: number[] = [];
      for (const channel of Array.from({ length: 50 }, () => channels).flat()) {
        const started = performance.now();
        channel.publish(exchange, "", BODY, { persistent: true, headers: { "x-deduplication-header": randomUUID() } });
        await channel.waitForConfirms();
        delays.push(performance.now() - started);
      }
      return delays;
    };
  const rounds = await interleave({ gated: lone(gated), plain: lone(plain) });
  const median = (name: "gated" | "plain"): number =>
    percentile(
      rounds.flatMap((round) => round[name]),
      50,
    );
  return { gatedMs: median("gated"), plainMs: median("plain"), addedMs: median("gated") - median("plain") };
}

/**
 * Fills a dedup queue with `keys` messages, reads the memory that their keys take, then compares publishing on top
 * of them with publishing to a new plain queue.
 */
export function queuedKeys(
  broker: Broker,
  keys: number,
): Promise<Comparison & { keys: number; bytes: number; bytesPerKey: number }> {
  return inVhost(broker, 1, async (channels, management) => {
    const { node } = await management.get<{ node: string }>("overview");
    // Both plugins keep their keys in ETS tables, and a classic queue keeps nothing there for a small message.
    const tableBytes = async (): Promise<number> => {
      const { memory } = await management.get<{ memory: { other_ets: number; mnesia: number } }>(
        api`nodes/${node}/memory`,
      );
      return memory.other_ets + memory.mnesia;
    };
    const target = await dedupQueue(channels[0]);
    const before = await tableBytes();
    await timePublishing(channels, target, { messages: keys });
    const bytes = (await tableBytes()) - before;
    const messages = 10_000;
    const onTop: Contender = () => timePublishing(channels, target, { messages });
    return {
      ...(await compare(onTop, fresh(channels, plainQueue, { messages }))),
      keys,
      bytes,
      bytesPerKey: bytes / keys,
    };
  });
}

function compareExchanges(broker: Broker, nodes: number, load: Load): Promise<Comparison> {
  const cache = { "x-cache-size": MAX_KEYS, "x-cache-ttl": WINDOW_MS };
  return inVhost(broker, nodes, (channels) =>
    compare(
      fresh(channels, (channel) => exchange(channel, DEDUPLICATION, cache), load),
      fresh(channels, (channel) => exchange(channel, "fanout", {}), load),
    ),
  );
}

const plainQueue = (channel: ConfirmChannel): Promise<Target> => queue(channel, false);
const dedupQueue = (channel: ConfirmChannel): Promise<Target> => queue(channel, true);

async function queue(channel: ConfirmChannel, deduplicates: boolean): Promise<Target> {
  const name = randomUUID();
  const args = { "x-queue-type": "classic", "x-queue-leader-locator": "client-local" };
  await channel.assertQueue(name, { arguments: { ...args, ...(deduplicates && { [DEDUPLICATION]: true }) } });
  return { exchange: "", queue: name, deduplicates };
}

async function exchange(channel: ConfirmChannel, type: string, args: object): Promise<Target> {
  const { queue: name } = await plainQueue(channel);
  await channel.assertExchange(name, type, { arguments: args });
  await channel.bindQueue(name, name, "");
  return { exchange: name, queue: name, deduplicates: type === DEDUPLICATION };
}

async function quorumQueue(channel: ConfirmChannel): Promise<Target> {
  const name = randomUUID();
  await channel.assertQueue(name, {
    arguments: { "x-queue-type": "quorum", "x-queue-leader-locator": "client-local" },
  });
  await channel.assertExchange(name, "fanout");
  return { exchange: name, queue: name, deduplicates: false };
}

async function gatedQueue(channel: ConfirmChannel): Promise<Target> {
  const target = await quorumQueue(channel);
  const gate = `${target.queue}.gate`;
  const limits = { "x-gate-window-ms": WINDOW_MS, "x-gate-max-keys": MAX_KEYS };
  await channel.assertQueue(gate, {
    arguments: { "x-queue-type": "oncemq-gate", "x-gate-target": target.queue, ...limits },
  });
  return { ...target, gate, deduplicates: true };
}

type Channels = [ConfirmChannel, ...ConfirmChannel[]];

type Declare = (channel: ConfirmChannel) => Promise<Target>;

async function bound(channels: Channels, declare: Declare): Promise<Target> {
  const target = await declare(channels[0]);
  // Binding again returns only when that node knows the binding too.
  if (target.exchange)
    for (const channel of channels) await channel.bindQueue(target.gate ?? target.queue, target.exchange, "");
  return target;
}

/** A contender that has a new target in each round. */
function fresh(channels: Channels, declare: Declare, load: Load): Contender {
  return async () => {
    const target = await bound(channels, declare);
    const result = await timePublishing(channels, target, load);
    if (target.exchange) await channels[0].deleteExchange(target.exchange);
    if (target.gate) await channels[0].deleteQueue(target.gate);
    await channels[0].deleteQueue(target.queue);
    return result;
  };
}

/** Throws unless the queue has gained exactly what it should. */
async function timePublishing(channels: Channels, target: Target, load: Load): Promise<Sample> {
  const { messages = 30_000, duplicates = false } = load;
  const stored = async (): Promise<number> => (await channels[0].checkQueue(target.queue)).messageCount;
  const before = await stored();
  // As long as a UUID.
  const prefix = randomUUID().slice(0, 26);
  let sent = 0;

  const lane = async (channel: ConfirmChannel): Promise<void> => {
    while (sent < messages) {
      const key = prefix + String(duplicates ? sent++ >> 1 : sent++).padStart(10, "0");
      const options = { persistent: true, headers: { "x-deduplication-header": key } };
      // A copy is nacked. A nack of anything else shows in the count.
      await new Promise((answered) => channel.publish(target.exchange, target.queue, BODY, options, answered));
    }
  };
  const result = await sample(messages, () =>
    Promise.all(channels.flatMap((channel) => Array.from({ length: UNCONFIRMED }, () => lane(channel)))),
  );

  const expected = duplicates && target.deduplicates ? Math.ceil(messages / 2) : messages;
  const gained = (await stored()) - before;
  if (gained !== expected) throw new Error(`The queue gained ${gained} messages, and should have gained ${expected}.`);
  return result;
}

async function compare(dedup: Contender, plain: Contender): Promise<Comparison> {
  return comparison(await interleave({ dedup, plain }), "dedup", "plain");
}

async function inVhost<T>(
  { amqpUrls, managementUrl }: Broker,
  nodes: number,
  measure: (channels: Channels, management: Management, vhost: string) => Promise<T>,
): Promise<T> {
  if (amqpUrls.length < nodes) throw new Error(`This measurement needs ${nodes} nodes, and got ${amqpUrls.length}.`);
  const management = new Management(managementUrl);
  const vhost = `bench-${randomUUID()}`;
  const connections: amqp.ChannelModel[] = [];
  await management.put(api`vhosts/${vhost}`);
  try {
    for (const address of amqpUrls.slice(0, nodes)) {
      connections.push(
        await amqp.connect(Object.assign(new URL(address), { pathname: `/${vhost}` }).href, { noDelay: true }),
      );
    }
    const channels = await Promise.all(connections.map((connection) => connection.createConfirmChannel()));
    return await measure(channels as Channels, management, vhost);
  } finally {
    await Promise.allSettled(connections.map((connection) => connection.close()));
    await management.delete(api`vhosts/${vhost}`);
  }
}
