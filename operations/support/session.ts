import type { Channel, ChannelModel } from "amqplib";
import { keepPropertyBytes } from "../../consumer-kit/broker/frames.ts";
import type { Environment } from "../../infra/base/environment.ts";
import { readyNow } from "../../infra/clients/depths.ts";
import type { Management } from "../../infra/clients/management.ts";
import { retry } from "../../infra/base/wait.ts";
import { amqpUrls, connectAmqp, managementOf } from "./clients.ts";
import { progress } from "./terminal.ts";

/** Admin AMQP and HTTP clients for one vhost. */
export interface Session {
  vhost: string;
  management: Management;
  connection: ChannelModel;
}

/** The broker frees the locks of a dead machine after two or three missed heartbeats. */
const HEARTBEAT_SECONDS = 10;
const RESOURCE_LOCKED = 405;

/** Runs `work` on a connection to the first node that answers. */
export async function withSession<T>(
  environment: Environment,
  vhost: string,
  work: (session: Session) => Promise<T>,
): Promise<T> {
  // `frameMax=0` takes the broker's limit, so that the headers of any delivery can be published again.
  const open = (url: string): Promise<ChannelModel> =>
    connectAmqp(environment, `${url}?heartbeat=${HEARTBEAT_SECONDS}&frameMax=0`);
  const [first = "", ...others] = amqpUrls(environment);
  const connection = await others.reduce((attempt, url) => attempt.catch(() => open(url)), open(first));
  connection.on("blocked", (reason) => progress(`Waiting, as the broker takes no publishes: ${reason}`));
  try {
    return await work({ vhost, management: managementOf(environment), connection });
  } finally {
    await connection.close().catch(() => undefined);
  }
}

/** Runs `work` on a channel of its own. Whatever it has not acknowledged by then goes back to its queue. */
export async function withChannel<T>({ connection }: Session, work: (channel: Channel) => Promise<T>): Promise<T> {
  const channel = keepPropertyBytes(await connection.createChannel()).on("error", () => undefined);
  try {
    return await work(channel);
  } finally {
    await channel.close().catch(() => undefined);
  }
}

export async function readyIn({ connection }: Session, queue: string): Promise<number> {
  return (await readyNow(connection, queue)).ready;
}

/** Runs `work` while no other connection, from any machine, holds these locks. Each is an exclusive queue. */
export async function withLocks<T>(
  session: Session,
  names: string[],
  busy: string,
  work: () => Promise<T>,
): Promise<T> {
  const isHeld = (error: unknown): boolean => (error as { code?: unknown }).code === RESOURCE_LOCKED;
  const settings = { exclusive: true, durable: false, arguments: { "x-queue-type": "classic" } };
  for (const name of names) {
    // The broker takes a moment to notice that a killed holder has gone.
    await retry(() => withChannel(session, (channel) => channel.assertQueue(name, settings)), {
      timeoutMs: 2000,
      isFatal: (error) => !isHeld(error),
    }).catch((cause: unknown) => {
      throw isHeld(cause) ? new Error(busy, { cause }) : cause;
    });
  }
  try {
    return await work();
  } finally {
    for (const name of names) await withChannel(session, (channel) => channel.deleteQueue(name)).catch(() => undefined);
  }
}
