import type { Arguments } from "../../topology/broker-objects.ts";
import { api, type Management } from "../clients/management.ts";

/** What the policies in force, an operator's among them, set on a queue. */
export async function effectivePolicy(management: Management, vhost: string, queue: string): Promise<Arguments> {
  const path = `${api`queues/${vhost}/${queue}`}?disable_stats=true`;
  return (await management.get<{ effective_policy_definition?: Arguments }>(path)).effective_policy_definition ?? {};
}

/** A policy's limit wins over a queue's own -1, and every message that goes back to the queue counts against it. */
export const limitsDeliveries = (imposed: Arguments): boolean => Number(imposed["delivery-limit"]) >= 0;
