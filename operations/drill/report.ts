import { table } from "../support/terminal.ts";
import type { Audit } from "./audit.ts";
import type { GuardName } from "./options.ts";
import type { Tally } from "./traffic.ts";

/** What `--format json` prints. Scripts read it, so fields are only ever added. */
export interface Report extends Audit, Tally {
  passed: boolean;
  seed: number;
  guard: GuardName;
  plugin: string | undefined;
  durationMs: number;
}

const LAYERS = ["dedup-queue", "dedup-exchange", "cache", "redis", "inbox", "setnx"];

const CAUSES: Record<string, string> = {
  "kill-consumer": "the consumer died between its write and the record of it",
  "freeze-consumer": "the lease ran out under a frozen consumer",
  "flush-redis": "the record was flushed before the next copy came",
  "kill-redis-primary": "the record or the lease did not survive the failover",
  "lost-lease": "the lease was lost while the handler ran",
  "unanswered-write": "MySQL made the write, but its answer never came",
};

const seconds = (ms: number): string => `${(ms / 1000).toFixed(1)} s`.padStart(8);

export function reportText(report: Report): string {
  const { faults, routes, stopped, repeats = {}, broken, seed, guard } = report;
  const sections = {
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
    [`Copies stopped, of ${report.published} publishes`]: LAYERS.flatMap((layer) =>
      stopped[layer] ? [[layer, stopped[layer]]] : [],
    ),
    Repeats: Object.entries(repeats).map(([cause, count]) => [cause, count, CAUSES[cause] ?? ""]),
    Ledger: [
      ["route", "accepted", "lost", "duplicated"],
      ...Object.entries({ ...routes, total: report }).map(([name, { accepted, lost, duplicated }]) => [
        name,
        accepted,
        lost,
        duplicated,
      ]),
    ],
  };
  const run = `seed ${seed}, guard ${guard}, ${faults.length} faults, ${Math.round(report.durationMs / 1000)} s`;
  return [
    ...Object.entries(sections).flatMap(([title, rows]) => (rows.length > 0 ? `${title}\n${table(rows)}\n` : [])),
    `${report.passed ? "Passed" : "FAILED"}: ${run}`,
    ...broken.map((promise) => `  ${promise}`),
  ].join("\n");
}
