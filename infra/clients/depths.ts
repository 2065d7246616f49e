import { api, type Management } from "./management.ts";

/** A classic queue counts its messages when asked. A quorum queue's count is a sample, taken every five seconds. */
export const SAMPLE_AGE_MS = 7000;

export interface Depth {
  ready: number;
  unacked: number;
  /** Also counts dead letters that await their confirm. */
  total: number;
}

interface Totals {
  name: string;
  state?: string;
  messages?: number;
  messages_ready?: number;
  messages_unacknowledged?: number;
}

/** Asks the queues themselves. The management plugin's own statistics are older, and can be switched off. */
const FROM_THE_QUEUES = "?disable_stats=true&enable_queue_totals=true";

/** Every queue of a vhost. One that is down, or is a stream, has no depth. */
export async function depths(management: Management, vhost: string): Promise<Map<string, Depth | undefined>> {
  const queues = (await management.find<Totals[]>(api`queues/${vhost}` + FROM_THE_QUEUES)) ?? [];
  return new Map(queues.map((queue) => [queue.name, toDepth(queue)]));
}

/** From the list, which asks each queue's leader. Asked for one quorum queue, any other node answers with zeros. */
export async function depthOf(management: Management, vhost: string, queue: string): Promise<Depth | undefined> {
  return (await depths(management, vhost)).get(queue);
}

function toDepth({ state, messages: total, messages_ready, messages_unacknowledged }: Totals): Depth | undefined {
  if (typeof total !== "number" || !["running", "idle", "flow"].includes(state ?? "")) return undefined;
  return { ready: messages_ready ?? 0, unacked: messages_unacknowledged ?? 0, total };
}

export const messages = (count: number): string => `${count} message${count === 1 ? "" : "s"}`;
