import type { Queue } from "../../topology/broker-objects.ts";
import { gateTarget, isGate } from "../../topology/gates.ts";
import { api, type Management } from "./management.ts";

export interface LiveGate extends Queue {
  /** "down" while the gate has no quorum queue to forward to. */
  state: string;
  /** How many keys the node that answers holds for the target. */
  gate_keys: number;
}

/** The gates of one vhost or, without `vhost`, of the whole broker. */
export async function liveGates(management: Management, vhost?: string): Promise<LiveGate[]> {
  const path = vhost === undefined ? "queues" : api`queues/${vhost}`;
  return ((await management.find<LiveGate[]>(`${path}?disable_stats=true`)) ?? []).filter(isGate);
}

export async function gatesOf(management: Management, vhost: string, target: string): Promise<LiveGate[]> {
  return (await liveGates(management, vhost)).filter((gate) => gateTarget(gate) === target);
}
