/** Compares the ledger with what the publishers were told. No count of the consumers' decides whether a drill passes. */
import { type Aftermath, brokenPromises, type Fault, type FaultReport, RECOVERY_WINDOW_MS } from "../audit.ts";
import { type GuardName, PART_OF } from "../options.ts";
import type { Entry } from "./table.ts";
import type { Issued } from "./traffic.ts";
import { type Route, ROUTE_NAMES } from "./workload.ts";

export interface Evidence extends Aftermath {
  guard: GuardName;
  transfers: Issued[];
  /** Oldest first. */
  entries: Entry[];
}

export interface Counts {
  accepted: number;
  /** Accepted transfers that have no entry. */
  lost: number;
  /** Entries past a transfer's first. */
  duplicated: number;
}

export interface Audit extends Counts {
  routes: Record<Route, Counts>;
  /** With the Redis guard alone: `duplicated`, by cause. */
  repeats?: Record<string, number>;
  faults: FaultReport[];
  /** The promises that were broken. */
  broken: string[];
}

const UNEXPLAINED = "unexplained";
/** A statement that was sent before a fault may be carried out this much after it. */
const GRACE_MS = 1000;

export function audit(evidence: Evidence): Audit {
  const { guard, transfers, entries } = evidence;
  const entriesOf = new Map(transfers.map(({ id }): [number, Entry[]] => [id, []]));
  for (const entry of entries) entriesOf.get(entry.transfer)?.push(entry);
  const stories = transfers.map((transfer): Story => ({ ...transfer, entries: entriesOf.get(transfer.id) ?? [] }));

  const total = count(stories);
  const repeats = guard === "redis" ? explain(stories, evidence.faults) : undefined;
  const faults = evidence.faults.map((fault) => measure(fault, stories, evidence.startedAt));
  const right = sum(stories.map(({ entries, amount }) => entries.filter((entry) => entry.amount === amount).length));
  const repeated = stories.find(({ entries }) => entries.length > 1);
  const broken = brokenPromises(evidence, faults, [
    [total.lost, `accepted transfers are not in the ledger, such as transfer ${stories.find(isLost)?.id}`],
    repeats
      ? [repeats[UNEXPLAINED] ?? 0, "repeats have no fault to explain them"]
      : [total.duplicated, `entries repeat a transfer, such as transfer ${repeated?.id}`],
    [entries.length - right, "entries match no transfer that was sent"],
    [transfers.length - total.accepted, "transfers were never accepted"],
  ]);
  return {
    ...total,
    routes: Object.fromEntries(
      ROUTE_NAMES.map((route) => [route, count(stories.filter((story) => story.route === route))]),
    ) as Audit["routes"],
    repeats,
    faults,
    broken,
  };
}

type Story = Issued & { entries: Entry[] };

const sum = (numbers: number[]): number => numbers.reduce((total, each) => total + each, 0);
const isLost = ({ accepted, entries }: Story): boolean => accepted && entries.length === 0;

function count(stories: Story[]): Counts {
  return {
    accepted: stories.filter(({ accepted }) => accepted).length,
    lost: stories.filter(isLost).length,
    duplicated: sum(stories.map(({ entries }) => Math.max(0, entries.length - 1))),
  };
}

function measure({ kind, target, at, restoredAt }: Fault, stories: Story[], startedAt: number): FaultReport {
  let [inFlight, atStake, recoveredAt] = [0, 0, at];
  for (const { issuedAt, acceptedAt = Infinity, failsOnce, entries } of stories) {
    const writtenAt = entries[0]?.writtenAt ?? 0;
    // One that fails on purpose waits in a delay queue, fault or no fault.
    if (failsOnce || writtenAt < at || issuedAt > at + RECOVERY_WINDOW_MS) continue;
    if (issuedAt <= at) inFlight++;
    if (acceptedAt <= at) atStake++;
    recoveredAt = Math.max(recoveredAt, writtenAt);
  }
  return {
    kind,
    target,
    atMs: at - startedAt,
    inFlight,
    atStake,
    restoredMs: restoredAt - at,
    recoveryMs: recoveredAt - at,
  };
}

/** The Redis guard may repeat an effect only if its record was never written, or was lost before the next copy came. */
function explain(stories: Story[], faults: Fault[]): Record<string, number> {
  const causes: Record<string, number> = {};
  for (const { entries, doubt } of stories) {
    entries.slice(1).forEach((repeat, index) => {
      const first = entries[index] as Entry;
      const between = faults.filter(
        ({ at, restoredAt }) => at <= repeat.writtenAt && first.writtenAt <= restoredAt + GRACE_MS,
      );
      const fault = between.find(
        ({ kind, pid }) =>
          PART_OF[kind] === "redis" || pid === first.writer || (kind === "freeze-consumer" && pid === repeat.writer),
      );
      const cause = doubt === "unanswered-write" ? doubt : (fault?.kind ?? doubt ?? UNEXPLAINED);
      causes[cause] = (causes[cause] ?? 0) + 1;
    });
  }
  return causes;
}
