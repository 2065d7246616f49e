/** What the audits of both workloads share. */
import type { FaultKind } from "./options.ts";

/** Times are in milliseconds since 1970. */
export interface Fault {
  kind: FaultKind;
  target: string;
  at: number;
  restoredAt: number;
  pid?: number;
}

/** What the drill knows once the traffic has ended. */
export interface Aftermath {
  startedAt: number;
  faults: Fault[];
  /** Messages left in work and delay queues, and in parked queues. */
  queued: number;
  parked: number;
}

export interface FaultReport {
  kind: FaultKind;
  target: string;
  atMs: number;
  /** Transfers that were issued before the fault, and written after it. */
  inFlight: number;
  /** Those of them that were accepted before the fault, so that no publisher would send them again. */
  atStake: number;
  /** Until what was struck was whole again. */
  restoredMs: number;
  /** Until the last transfer that was in flight, or was issued in the second after, was written. */
  recoveryMs: number;
}

/** A transfer that is issued this long after a fault still counts for its recovery time. */
export const RECOVERY_WINDOW_MS = 1000;

/** How often a promise was broken, and the words that follow that number. */
type Breach = [count: number, what: string];

/** Describes the breaches of a workload's own promises, and of those that every workload makes. */
export function brokenPromises({ queued, parked }: Aftermath, faults: FaultReport[], own: Breach[]): string[] {
  const breaches: Breach[] = [
    ...own,
    [queued, "messages are stuck in a queue"],
    [parked, "messages were parked"],
    [faults.filter(({ inFlight }) => inFlight === 0).length, "faults found no message in flight, and prove nothing"],
  ];
  return breaches.filter(([count]) => count > 0).map(([count, what]) => `${count} ${what}`);
}
