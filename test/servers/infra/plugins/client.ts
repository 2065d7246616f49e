/** A vhost of one test's own, and a plain AMQP client that tells what the broker answered to each publish. */
import amqp, { type Channel, type ConfirmChannel, type Options } from "amqplib";
import { onTestFinished } from "vitest";
import { api } from "../../../../infra/clients/management.ts";
import { type sharedBroker, uniqueName } from "../../../support/servers.ts";

export type Broker = Awaited<ReturnType<typeof sharedBroker>>;
export type Client = Awaited<ReturnType<typeof connect>>;

export const DEDUP = "x-message-deduplication";
export const KEY = "x-deduplication-header";

export async function newVhost({ management }: Broker) {
  const vhost = uniqueName("plugin");
  await management.put(api`vhosts/${vhost}`);
  return vhost;
}

/** A client on a new vhost, which goes when the test ends. */
export async function sandbox(broker: Broker) {
  const vhost = await newVhost(broker);
  onTestFinished(() => broker.management.delete(api`vhosts/${vhost}`));
  return {
    ...(await connect(broker.amqpUrls(vhost)[0]!)),
    vhost,
    another: () => connect(broker.amqpUrls(vhost)[0]!),
    setPolicy: (pattern: string, definition: object) =>
      broker.management.put(api`policies/${vhost}/policy`, { pattern, definition }),
    deletePolicy: () => broker.management.delete(api`policies/${vhost}/policy`),
  };
}

/** amqplib has no calls for transactions. They are class 90, and a reply is the method after its request. */
export function transaction(channel: Channel, method: "select" | "commit" | "rollback"): Promise<unknown> {
  const id = (90 << 16) + { select: 10, commit: 20, rollback: 30 }[method];
  return (channel as any).rpc(id, {}, id + 1);
}

export async function connect(url: string) {
  const connection = await amqp.connect(url, { noDelay: true });
  // The operation that was under way fails too, and that is what tests look at.
  connection.on("error", () => {});
  onTestFinished(() => void connection.close().catch(() => {}));
  const open = async () => (await connection.createConfirmChannel()).on("error", () => {});
  const channel = await open();
  const returned = new Set<unknown>();
  channel.on("return", (message: amqp.Message) => returned.add(message.properties.correlationId));
  let sequence = 0;

  /** The body is the key's text unless `body` says otherwise. An undefined key sends no header. */
  function publish(exchange: string, route: string, key: unknown, options: Options.Publish & { body?: string } = {}) {
    const correlationId = String(sequence++);
    const headers = { ...options.headers, ...(key !== undefined && { [KEY]: key }) };
    const properties = { persistent: true, mandatory: true, ...options, correlationId, headers };
    return new Promise<"ack" | "nack" | "return" | "closed">((resolve) => {
      channel.publish(exchange, route, Buffer.from(options.body ?? String(key)), properties, (error?: Error) => {
        if (error) resolve(error.message.includes("nacked") ? "nack" : "closed");
        else resolve(returned.delete(correlationId) ? "return" : "ack");
      });
    });
  }
  const send = (queue: string, key: unknown, options?: Parameters<typeof publish>[3]) =>
    publish("", queue, key, options);
  const emit = (exchange: string, key: unknown, options?: Parameters<typeof publish>[3]) =>
    publish(exchange, "", key, options);

  async function queue(args: object = { [DEDUP]: true }, name = uniqueName("queue")) {
    await channel.assertQueue(name, { durable: true, arguments: { "x-queue-type": "classic", ...args } });
    return name;
  }

  /** A dedup exchange, and a plain queue of the same name that is bound to it. */
  async function exchange(args: object = {}, name = uniqueName("exchange")) {
    await channel.assertExchange(name, DEDUP, { arguments: { "x-cache-size": 1000, ...args } });
    await channel.bindQueue(await queue({}, name), name, "");
    return name;
  }

  async function take(name: string, on: ConfirmChannel = channel) {
    const message = await on.get(name);
    if (!message) throw new Error(`Queue ${name} is empty.`);
    return message;
  }

  /** Empties the queue, and gives the bodies. */
  async function drain(name: string) {
    const bodies = [];
    for (let message; (message = await channel.get(name, { noAck: true }));) bodies.push(message.content.toString());
    return bodies;
  }

  const count = async (name: string) => (await channel.checkQueue(name)).messageCount;
  return { connection, channel, open, publish, send, emit, queue, exchange, take, drain, count };
}
