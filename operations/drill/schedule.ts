import { type DrillOptions, FAULT_KINDS, type FaultKind } from "./options.ts";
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

export interface Deck {
  faults: number;
  kinds: FaultKind[];
}

/** Leaves out the kinds that have nothing to strike, or refuses them if they were asked for by name. */
export function deckFor({ workload, outbox, faults, only }: DrillOptions, brokerNodes: number): Deck {
  const lacks = (kind: FaultKind): string | false =>
    kind === "partition-broker"
      ? brokerNodes < 2 && "a stack with several broker nodes"
      : kind.endsWith("-relay") && (workload !== "chain" || !outbox) && "the chain workload with its outbox";
  const impossible = only?.find(lacks);
  if (impossible) throw new Error(`The fault ${impossible} needs ${lacks(impossible)}.`);
  const kinds = FAULT_KINDS.filter((kind) => only?.includes(kind) ?? !lacks(kind));
  return { faults: faults ?? 2 * kinds.length, kinds: only ? kinds : kinds.slice(0, faults) };
}

/** Deals the kinds like a deck that is shuffled anew each time it runs out, so each occurs about as often. */
export function schedule({ seed, faults, kinds }: Deck & { seed: number }): PlannedFault[] {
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
