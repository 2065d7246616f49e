import { setTimeout as sleep } from "node:timers/promises";
import type { Environment } from "../../infra/base/environment.ts";
import { depths, readyNow, SAMPLE_AGE_MS } from "../../infra/clients/depths.ts";
import type { Management } from "../../infra/clients/management.ts";
import { compile } from "../../topology/compile.ts";
import { GATE } from "../../topology/gates.ts";
import { parkedQueue } from "../../topology/names.ts";
import type { Topology } from "../../topology/schema.ts";
import { amqpUrls, connectAmqp } from "../support/clients.ts";
import type { Cast } from "./cast.ts";

const parkedQueues = ({ queues = {} }: Topology): string[] => Object.keys(queues).map(parkedQueue);
/** The work queues and their delay queues. A gate holds no messages. */
const activeQueues = (topology: Topology): string[] =>
  compile(topology)
    .queues.filter((queue) => queue.arguments["x-queue-type"] !== GATE)
    .map(({ name }) => name)
    .filter((name) => !parkedQueues(topology).includes(name));

/**
 * After this long without progress or a fault, what is left is reported as stuck. It outlasts the two minutes for which a quorum
 * queue's replica can lag after a partition, and deliver nothing to the consumers on its node.
 */
export const STALL_MS = 180_000;

/**
 * Waits until the outboxes and the work and delay queues hold nothing, be it ready, unacknowledged or on its way back
 * from a delay. Resolves with what the queues still hold if they stall.
 */
export async function drained(
  management: Management,
  topology: Topology,
  { traffic, unsent }: Cast<unknown>,
  signal: AbortSignal,
): Promise<number> {
  const active = activeQueues(topology);
  let busyAt = Date.now();
  while (Date.now() - Math.max(busyAt, traffic.progressAt) < SAMPLE_AGE_MS) {
    await sleep(500, 0, { signal });
    const counts = await depths(management, topology.vhost);
    const totals = active.map((name) => counts.get(name)?.total);
    if (totals.every((total) => total === 0) && !(await unsent?.())) continue;
    busyAt = Date.now();
    if (busyAt - traffic.progressAt > STALL_MS) return totals.reduce((sum: number, total) => sum + (total ?? 0), 0);
  }
  return 0;
}

/** Asks the queues themselves, which is exact once no consumer holds anything. */
export async function leftovers(
  environment: Environment,
  topology: Topology,
): Promise<{ queued: number; parked: number }> {
  const connection = await connectAmqp(environment, amqpUrls(environment)[0] as string);
  try {
    const count = async (names: string[]): Promise<number> => {
      const queues = await Promise.all(names.map((name) => readyNow(connection, name)));
      return queues.reduce((sum, { ready }) => sum + ready, 0);
    };
    return { queued: await count(activeQueues(topology)), parked: await count(parkedQueues(topology)) };
  } finally {
    await connection.close();
  }
}
