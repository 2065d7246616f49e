/**
 * How many messages a queue holds. RabbitMQ has no count that is both complete and current, so each function says how
 * fresh its answer is.
 */
import type { ChannelModel } from "amqplib";
import { api, type Management } from "./management.ts";

/** A classic queue counts its messages when asked. A quorum queue's count is a sample, taken every five seconds. */
export const SAMPLE_AGE_MS = 7000;

export interface Depth {
  ready: number;
  unacked: number;
  /** Also counts dead letters that are not confirmed yet. */
  total: number;
}

interface Totals {
  name: string;
  state?: string;
  messages?: number;
  messages_ready?: number;
  messages_unacknowledged?: number;
}

/** Makes the API query the queue processes. The management plugin's statistics are older, and can be switched off. */
const QUEUE_TOTALS = "?disable_stats=true&enable_queue_totals=true";

/** Every queue of a vhost, up to `SAMPLE_AGE_MS` old. A stream, or a queue that is down, has no depth. */
export async function depths(management: Management, vhost: string): Promise<Map<string, Depth | undefined>> {
  const queues = (await management.find<Totals[]>(api`queues/${vhost}` + QUEUE_TOTALS)) ?? [];
  return new Map(queues.map((queue) => [queue.name, toDepth(queue)]));
}

/** As old as `depths`. It reads the list, because only the leader's node answers correctly for a single quorum queue. */
export async function depthOf(management: Management, vhost: string, queue: string): Promise<Depth | undefined> {
  return (await depths(management, vhost)).get(queue);
}

/** Current, but without unacknowledged messages. A quorum queue with no leader, or that takes over 250 ms, reads 0. */
export async function readyNow(connection: ChannelModel, queue: string): Promise<{ ready: number; consumers: number }> {
  const channel = (await connection.createChannel()).on("error", () => undefined);
  const answer = await channel.checkQueue(queue).finally(() => channel.close().catch(() => undefined));
  return { ready: answer.messageCount, consumers: answer.consumerCount };
}

/** Both counts combined, for the queues that answer. Only a quorum queue's `unacked` can be some seconds old. */
export async function countQueues(
  { management, connection, vhost }: { management: Management; connection: ChannelModel; vhost: string },
  names: string[],
): Promise<Map<string, Depth & { consumers: number }>> {
  const sampled = await depths(management, vhost);
  const counts = new Map<string, Depth & { consumers: number }>();
  for (const name of names.filter((each) => sampled.has(each))) {
    const now = await readyNow(connection, name).catch(() => undefined);
    const { ready = 0, unacked = 0, total = 0 } = sampled.get(name) ?? {};
    if (now) counts.set(name, { ...now, unacked, total: total - ready + now.ready });
  }
  return counts;
}

function toDepth({ state, messages: total, messages_ready, messages_unacknowledged }: Totals): Depth | undefined {
  if (typeof total !== "number" || !["running", "idle", "flow"].includes(state ?? "")) return undefined;
  return { ready: messages_ready ?? 0, unacked: messages_unacknowledged ?? 0, total };
}

export const messages = (count: number): string => `${count} message${count === 1 ? "" : "s"}`;
