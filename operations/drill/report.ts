import { table } from "../support/terminal.ts";
import type { ChainFindings } from "./chain/index.ts";
import type { LedgerFindings } from "./ledger/index.ts";
import type { GuardName } from "./options.ts";

export type Findings = LedgerFindings | ChainFindings;

/** What `--format json` prints. Scripts read it, so fields are only ever added. */
export type Report = Findings & {
  passed: boolean;
  seed: number;
  guard: GuardName;
  plugin: string | undefined;
  durationMs: number;
};

type Sections = Record<string, (string | number)[][]>;

const LAYERS = ["dedup-queue", "dedup-exchange", "cache", "redis", "inbox", "setnx"];

const CAUSES: Record<string, string> = {
  "kill-consumer": "the consumer died between its write and the record of it",
  "freeze-consumer": "the lease ran out under a frozen consumer",
  "flush-redis": "the record was flushed before the next copy came",
  "kill-redis-primary": "the record or the lease did not survive the failover",
  "freeze-redis-primary": "the record or the lease did not survive the failover",
  "vanish-consumer-host": "the consumer vanished between its write and the record of it",
  "lost-lease": "the lease was lost while the handler ran",
  "unanswered-write": "MySQL made the write, but its answer never came",
};

const seconds = (ms: number): string => `${(ms / 1000).toFixed(1)} s`.padStart(8);

export function reportText(report: Report): string {
  const { faults, broken, seed, guard } = report;
  const sections: Sections = {
    Faults: [
      ["      at", "fault", "target", "in flight", "restored", "recovery"],
      ...faults.map(({ atMs, kind, target, inFlight, restoredMs, recoveryMs }) => [
        seconds(atMs),
        kind,
        target,
        inFlight,
        seconds(restoredMs),
        seconds(recoveryMs),
      ]),
    ],
    ...(report.workload === "chain" ? chainSections(report) : ledgerSections(report)),
  };
  const run = `seed ${seed}, guard ${guard}, ${faults.length} faults, ${Math.round(report.durationMs / 1000)} s`;
  return [
    ...Object.entries(sections).flatMap(([title, rows]) => (rows.length > 0 ? `${title}\n${table(rows)}\n` : [])),
    `${report.passed ? "Passed" : "FAILED"}: ${run}`,
    ...broken.map((promise) => `  ${promise}`),
  ].join("\n");
}

function copiesStopped({ stopped }: Findings): Sections[string] {
  return LAYERS.flatMap((layer) => (stopped[layer] ? [[layer, stopped[layer]]] : []));
}

function ledgerSections(found: LedgerFindings): Sections {
  return {
    [`Copies stopped, of ${found.published} publishes`]: copiesStopped(found),
    Repeats: Object.entries(found.repeats ?? {}).map(([cause, count]) => [cause, count, CAUSES[cause] ?? ""]),
    Ledger: [
      ["route", "accepted", "lost", "duplicated"],
      ...Object.entries({ ...found.routes, total: found }).map(([name, { accepted, lost, duplicated }]) => [
        name,
        accepted,
        lost,
        duplicated,
      ]),
    ],
  };
}

function chainSections(found: ChainFindings): Sections {
  return {
    "Copies stopped": copiesStopped(found),
    Chain: [
      ["committed", "lost", "duplicated", "out of order", "effects of rollbacks"],
      [found.accepted, found.lost, found.duplicated, found.outOfOrder, found.rolledBackEffects],
    ],
  };
}
