import { withMysql } from "../../support/clients.ts";
import { type Audit, audit } from "./audit.ts";
import type { Workload } from "../cast.ts";
import { LEDGER_SQL, readEntries } from "./table.ts";
import type { DrillOptions } from "../options.ts";
import { type LedgerTally, Traffic } from "./traffic.ts";
import { Worker, type WorkerSpec } from "../workers/worker.ts";
import { QUEUE_ROLES, topology } from "./workload.ts";

export interface LedgerFindings extends Audit, LedgerTally {
  workload: "ledger";
}

const PUBLISHERS = 2;
const CONSUMER_STYLES = ["single", "batch", "batch"];

/** Publishers send transfers over two routes, and consumers write them to one table. */
export function ledgerWorkload({ seed, guard, outbox, order }: DrillOptions): Workload<LedgerFindings> {
  if (!outbox || !order) throw new Error("--no-outbox and --no-order need --workload chain.");
  return {
    topology,
    cast(setup) {
      const traffic = new Traffic(seed);
      const worker = (module: WorkerSpec["module"], i: number, args: string[], onNews: WorkerSpec["onNews"]): Worker =>
        new Worker({ ...setup, name: `${module}-${i + 1}`, module, args, onNews });
      return {
        traffic,
        queues: QUEUE_ROLES,
        publishers: Array.from({ length: PUBLISHERS }, (_, index) =>
          worker("publisher", index, [], (news, from) => traffic.hearPublisher(news, from)),
        ),
        consumers: CONSUMER_STYLES.map((style, index) =>
          worker("consumer", index, [guard, style], (news) => traffic.hearConsumer(news)),
        ),
        relays: [],
        createTables: () => withMysql(setup.env, (mysql) => mysql.query(LEDGER_SQL)),
        async audit(aftermath) {
          const entries = await withMysql(setup.env, readEntries);
          const transfers = [...traffic.transfers.values()];
          return { workload: "ledger", ...traffic.tally, ...audit({ ...aftermath, guard, transfers, entries }) };
        },
      };
    },
  };
}
