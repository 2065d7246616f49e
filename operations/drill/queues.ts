import { setTimeout as sleep } from "node:timers/promises";
import type { Environment } from "../../infra/base/environment.ts";
import { depths, readyNow, SAMPLE_AGE_MS } from "../../infra/clients/depths.ts";
import type { Management } from "../../infra/clients/management.ts";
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
  while (Date.now() - Math.max(busyAt, traffic.progressAt) < SAMPLE_AGE_MS) {
    await sleep(500, 0, { signal });
    const counts = await depths(management, vhost);
    const totals = ACTIVE.map((name) => counts.get(name)?.total);
    if (totals.every((total) => total === 0)) continue;
    busyAt = Date.now();
    if (busyAt - traffic.progressAt > STALL_MS) return totals.reduce((sum: number, total) => sum + (total ?? 0), 0);
  }
  return 0;
}

/** Asks the queues themselves, which is exact once no consumer holds anything. */
export async function leftovers(environment: Environment): Promise<{ queued: number; parked: number }> {
  const connection = await connectAmqp(environment, amqpUrls(environment)[0] as string);
  try {
    const count = async (names: string[]): Promise<number> => {
      const queues = await Promise.all(names.map((name) => readyNow(connection, name)));
      return queues.reduce((sum, { ready }) => sum + ready, 0);
    };
    return { queued: await count(ACTIVE), parked: await count(PARKED) };
  } finally {
    await connection.close();
  }
}
