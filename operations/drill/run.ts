import { setTimeout as sleep } from "node:timers/promises";
import { progress } from "../support/terminal.ts";
import type { Fault } from "./audit.ts";
import { CLIENT_FAULTS } from "./faults/clients.ts";
import type { Scene } from "./faults/scene.ts";
import { SERVER_FAULTS } from "./faults/servers.ts";
import { type DrillOptions, PART_OF } from "./options.ts";
import { STALL_MS } from "./queues.ts";
import { FAULT_INTERVAL_MS, type PlannedFault } from "./schedule.ts";

const FAULTS = { ...CLIENT_FAULTS, ...SERVER_FAULTS };
const TICK_MS = 50;
/** The least rate on each route, so that faults that run late still meet traffic. */
const TRICKLE_PER_MS = 0.02;

/**
 * Publishes at an even rate while the faults strike, and until every publish is accepted or the traffic stalls.
 * It ends only when every server that was struck is back, also after a failure, which it reports through `fail`.
 */
export async function run(
  scene: Scene,
  plan: PlannedFault[],
  { messages, serial }: DrillOptions,
  fail: (error: unknown) => void,
): Promise<Fault[]> {
  const { traffic, signal } = scene;
  const startedAt = Date.now();
  const faults: Fault[] = [];
  const stalled = (): boolean => Date.now() - traffic.progressAt > STALL_MS;

  async function inflict({ kind, dueMs, turn }: PlannedFault): Promise<void> {
    await sleep(Math.max(0, startedAt + dueMs - Date.now()), 0, { signal });
    const blow = await FAULTS[kind](scene, turn);
    const { target, at, pid } = blow;
    const fault = { kind, target, at, pid, restoredAt: at };
    progress(`Fault ${faults.push(fault)} of ${plan.length}: ${kind} (${target})`);
    await blow.restore();
    fault.restoredAt = traffic.progressAt = Date.now();
    if (serial) await catchUp(Math.max(fault.restoredAt, at + 1000));
  }

  async function catchUp(issuedBy: number): Promise<void> {
    const behind = (): boolean => traffic.isBehind(issuedBy);
    // A lost transfer never settles.
    while (Date.now() < issuedBy || (behind() && Date.now() < issuedBy + STALL_MS)) await sleep(250, 0, { signal });
  }

  const lanes = new Map<string, Promise<void>>();
  for (const planned of plan) {
    const lane = serial ? "all" : PART_OF[planned.kind];
    const earlier = lanes.get(lane) ?? Promise.resolve();
    lanes.set(lane, earlier.then(() => inflict(planned)).catch(fail));
  }
  let striking = true;
  const struck = Promise.all(lanes.values()).then(() => (striking = false));

  const plannedMs = plan.length * FAULT_INTERVAL_MS;
  const perMs = Math.max(TRICKLE_PER_MS, messages / traffic.routes / plannedMs);
  const short = (): boolean => traffic.size < messages;
  for (let due = 0, last = startedAt; !signal.aborted && (striking || (short() && !stalled()));) {
    const now = Date.now();
    due += (now - last) * (short() || now < startedAt + plannedMs ? perMs : TRICKLE_PER_MS);
    last = now;
    traffic.issueUpTo(Math.ceil(due));
    await sleep(TICK_MS);
  }
  await struck;
  while (!signal.aborted && traffic.unanswered > 0 && !stalled()) {
    traffic.dispatch(Infinity);
    await sleep(TICK_MS);
  }
  signal.throwIfAborted();
  return faults.sort((a, b) => a.at - b.at);
}
