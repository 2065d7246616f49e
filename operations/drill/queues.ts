import { setTimeout as sleep } from "node:timers/promises";
import type { Environment } from "../../infra/base/environment.ts";
import { api, type Management } from "../../infra/clients/management.ts";
import { compile } from "../../topology/compile.ts";
import { parkedQueue } from "../../topology/names.ts";
import { amqpUrls, connectAmqp } from "../support/clients.ts";
import type { Traffic } from "./traffic.ts";
import { topology } from "./workload.ts";

const PARKED = Object.keys(topology.queues).map(parkedQueue);
/** The work queues and their delay queues. */
const ACTIVE = compile(topology)
  .queues.map(({ name }) => name)
  .filter((name) => !PARKED.includes(name));

/** A quorum queue refreshes its figures every five seconds, so a zero must last longer than that to be believed. */
const STEADY_MS = 7000;
/** After this long without progress, what is left is reported as stuck. */
export const STALL_MS = 90_000;

/**
 * Waits until the work and delay queues hold nothing, be it ready, unacknowledged or on its way back from a delay.
 * Resolves with what they still hold if they stall.
 */
export async function drained(
  management: Management,
  vhost: string,
  traffic: Traffic,
  signal: AbortSignal,
): Promise<number> {
  let busyAt = Date.now();
  while (Date.now() - Math.max(busyAt, traffic.progressAt) < STEADY_MS) {
    await sleep(500, 0, { signal });
    const queues = await management.get<{ name: string; messages?: number }[]>(
      api`queues/${vhost}?disable_stats=true&enable_queue_totals=true`,
    );
    const depths = ACTIVE.map((name) => queues.find((queue) => queue.name === name)?.messages);
    if (depths.every((depth) => depth === 0)) continue;
    busyAt = Date.now();
    if (busyAt - traffic.progressAt > STALL_MS) return depths.reduce((sum: number, depth) => sum + (depth ?? 0), 0);
  }
  return 0;
}

/** Asks the queues themselves, which is exact once no consumer holds anything. */
export async function leftovers(environment: Environment): Promise<{ queued: number; parked: number }> {
  const connection = await connectAmqp(environment, amqpUrls(environment)[0] as string);
  try {
    const channel = (await connection.createChannel()).on("error", () => undefined);
    const count = async (names: string[]): Promise<number> => {
      const queues = await Promise.all(names.map((name) => channel.checkQueue(name)));
      return queues.reduce((sum, { messageCount }) => sum + messageCount, 0);
    };
    return { queued: await count(ACTIVE), parked: await count(PARKED) };
  } finally {
    await connection.close();
  }
}
