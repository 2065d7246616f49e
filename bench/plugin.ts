/** What deduplication in the broker costs a publisher. Each measurement works in a vhost of its own. */
import { randomUUID } from "node:crypto";
import amqp, { type ConfirmChannel } from "amqplib";
import { api, Management } from "../infra/clients/management.ts";
import { DEDUPLICATION } from "../topology/broker-objects.ts";
import { type Comparison, comparison, type Contender, interleave } from "./rounds.ts";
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
  deduplicates: boolean;
}

const UNCONFIRMED = 500;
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
  // Smaller than a round, so that the cost of eviction is counted, as it is in a cache that has run for a while.
  const cache = { "x-cache-size": 20_000, "x-cache-ttl": 600_000 };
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

type Channels = [ConfirmChannel, ...ConfirmChannel[]];

/** A contender that has a new target in each round. */
function fresh(channels: Channels, declare: (channel: ConfirmChannel) => Promise<Target>, load: Load): Contender {
  return async () => {
    const target = await declare(channels[0]);
    // Binding again returns only when that node knows the binding too.
    if (target.exchange) for (const channel of channels) await channel.bindQueue(target.queue, target.exchange, "");
    const result = await timePublishing(channels, target, load);
    if (target.exchange) await channels[0].deleteExchange(target.exchange);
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
  measure: (channels: Channels, management: Management) => Promise<T>,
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
    return await measure(channels as Channels, management);
  } finally {
    await Promise.allSettled(connections.map((connection) => connection.close()));
    await management.delete(api`vhosts/${vhost}`);
  }
}
