import type { DrillOptions, FaultKind } from "./options.ts";
import { draw } from "./random.ts";

/** The mean time from one fault to the next. */
export const FAULT_INTERVAL_MS = 5000;

export interface PlannedFault {
  kind: FaultKind;
  /** When it is due, from the start of the traffic. It comes later if its part is still recovering. */
  dueMs: number;
  /** Chooses the victim and the moment. It counts up from one fault of a kind to the next, so that all get a turn. */
  turn: number;
}

/** Deals the kinds like a deck that is shuffled anew each time it runs out, so each occurs about as often. */
export function schedule({ seed, faults, kinds }: Pick<DrillOptions, "seed" | "faults" | "kinds">): PlannedFault[] {
  if (faults < kinds.length) {
    throw new Error(
      `${faults} faults cannot include all ${kinds.length} kinds. Raise --faults, or choose with --only.`,
    );
  }
  return Array.from({ length: faults }, (_, index) => {
    const round = Math.floor(index / kinds.length);
    const deck = kinds.toSorted((a, b) => draw(seed, "order", round, a) - draw(seed, "order", round, b));
    const kind = deck[index % kinds.length] as FaultKind;
    return {
      kind,
      dueMs: Math.round((index + draw(seed, "due", index)) * FAULT_INTERVAL_MS),
      // The first broker to die is always the dedup queue's, so that no drill goes without that.
      turn: round + (kind === "kill-broker-node" ? 0 : Math.floor(draw(seed, "turn", kind) * 1000)),
    };
  });
}
