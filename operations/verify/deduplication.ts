import { randomUUID } from "node:crypto";
import type { ChannelModel, ConfirmChannel } from "amqplib";
import type { Environment } from "../../infra/base/environment.ts";
import { SCRATCH } from "../../infra/clients/live.ts";
import { DEDUPLICATION } from "../../topology/broker-objects.ts";
import { gateArguments } from "../../topology/gates.ts";
import { amqpUrls, connectAmqp } from "../support/clients.ts";

/** Should this process be killed, the broker removes the scratch objects by itself. */
const SCRATCH_QUEUE = { "x-queue-type": "classic", "x-expires": 120_000 };

export function verifyDedupQueue(environment: Environment): Promise<string> {
  const ignored = `The broker accepted the ${DEDUPLICATION} argument and ignores it: no deduplication plugin is running.`;
  return experiment(environment, ignored, async (channel, name) => {
    await channel.assertQueue(name, { arguments: { ...SCRATCH_QUEUE, [DEDUPLICATION]: true } });
    await channel.assertExchange(name, "fanout", { autoDelete: true });
  });
}

export function verifyDedupExchange(environment: Environment): Promise<string> {
  const apart = "The nodes do not share the exchange's keys.";
  return experiment(environment, apart, async (channel, name) => {
    const settings = { autoDelete: true, arguments: { "x-cache-size": 1000, "x-cache-ttl": 120_000 } };
    await channel.assertExchange(name, DEDUPLICATION, settings).catch((cause: Error) => {
      throw new Error(`The broker refuses a dedup exchange, so it has no deduplication plugin: ${cause.message}`, {
        cause,
      });
    });
    await channel.assertQueue(name, { arguments: SCRATCH_QUEUE });
  });
}

export function verifyGate(environment: Environment): Promise<string> {
  const gateOf = (name: string): string => `${name}.gate`;
  const declare = async (channel: ConfirmChannel, name: string): Promise<void> => {
    await channel.assertQueue(name, { arguments: { ...SCRATCH_QUEUE, "x-queue-type": "quorum" } });
    await channel.assertQueue(gateOf(name), { arguments: gateArguments(name, 120_000, 1000) }).catch((cause: Error) => {
      throw new Error(`The broker refuses a gate, which needs the bundled plugin: ${cause.message}`, { cause });
    });
    await channel.assertExchange(name, "fanout", { autoDelete: true });
  };
  return experiment(environment, "The nodes do not share the gate's keys.", declare, gateOf);
}

/**
 * Sends one key first through each node, then again through all of them. Exactly one copy of each must be stored.
 * `declare` makes an exchange and a queue of one name, and `entrance` names what the exchange is bound to.
 */
async function experiment(
  environment: Environment,
  whyDuplicatesPass: string,
  declare: (channel: ConfirmChannel, name: string) => Promise<void>,
  entrance = (name: string): string => name,
): Promise<string> {
  const name = `${SCRATCH}${randomUUID()}`;
  const connections: ChannelModel[] = [];
  const open = async (connection: ChannelModel): Promise<ConfirmChannel> =>
    (await connection.createConfirmChannel()).on("error", () => undefined);
  try {
    for (const url of amqpUrls(environment)) connections.push(await connectAmqp(environment, url));
    const channels = await Promise.all(connections.map(open));
    const first = channels[0] as ConfirmChannel;
    await declare(first, name);
    await first.bindQueue(entrance(name), name, "");
    // A node learns of a binding a moment after the node that made it. Binding through each waits for that.
    for (const channel of channels.slice(1)) await channel.bindQueue(entrance(name), name, "");

    const keys = channels.map((_, index) => `key-${index + 1}`);
    for (const [index, key] of keys.entries()) {
      for (const channel of [channels[index] as ConfirmChannel, ...channels]) {
        // A nack is an answer like any other here. Only what the queue holds counts.
        await new Promise((answered) =>
          channel.publish(name, "", Buffer.from(key), { headers: { "x-deduplication-header": key } }, answered),
        );
      }
    }
    const stored: string[] = [];
    for (let message; (message = await first.get(name, { noAck: true }));) stored.push(message.content.toString());

    const summary = `${keys.length * (keys.length + 1)} publishes of ${keys.length} keys through ${keys.length} nodes stored ${stored.length}`;
    if (keys.some((key) => !stored.includes(key))) throw new Error(`${summary}. A first copy was lost.`);
    if (stored.length > keys.length) throw new Error(`${summary}. ${whyDuplicatesPass}`);
    return summary;
  } finally {
    // On a new channel, as an error closes the old one. The exchange goes with its binding.
    for (const queue of new Set([entrance(name), name])) {
      if (!connections[0]) break;
      await open(connections[0])
        .then((channel) => channel.deleteQueue(queue))
        .catch(() => undefined);
    }
    await Promise.allSettled(connections.map((connection) => connection.close()));
  }
}
