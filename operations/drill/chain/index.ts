import { createRequire } from "node:module";
import { withMysql } from "../../support/clients.ts";
import type { Cast, WorkerSetup, Workload } from "../cast.ts";
import type { DrillOptions } from "../options.ts";
import { Worker, type WorkerSpec } from "../workers/worker.ts";
import { auditChain, type ChainAudit, outboxRows } from "./audit.ts";
import { createDatabases, databasesOf, dropDatabases } from "./databases.ts";
import { type MemoryPeak, memoryPeaks, type MemorySample } from "./memory.ts";
import { type ChainTally, ChainTraffic } from "./traffic.ts";
import { chainTopology, type Protections, QUEUE_ROLES, type Service } from "./workload.ts";

export interface ChainFindings extends ChainAudit, ChainTally, Omit<Protections, "guard"> {
  workload: "chain";
  memory: MemoryPeak[];
}

/** One process of each consuming service takes batches, and the other single messages. */
const STYLES = ["batch", "single"];
const SHORT_TURN_MS = 2000;
/** For how long each is the ordered queue's active consumer. Single messages would otherwise set the chain's pace. */
const TURNS_MS = [20_000, SHORT_TURN_MS];

/** Three services pass each transfer on, through two outboxes, a replicated dedup queue and an ordered queue. */
export function chainWorkload(options: DrillOptions, plugin: string | undefined): Workload<ChainFindings> {
  if (plugin !== "bundled") {
    throw new Error(
      `The chain workload needs a replicated dedup queue, which only the bundled plugin has. This stack's plugin is "${plugin}". Use --workload ledger, or a stack with "plugin: bundled".`,
    );
  }
  if (options.guard !== "layered" && options.guard !== "none") {
    throw new Error(`The chain workload takes --guard layered or none, and not "${options.guard}".`);
  }
  try {
    createRequire(import.meta.url).resolve("drizzle-orm");
  } catch (cause) {
    throw new Error('One service of the chain workload uses Drizzle. Run "npm install --save-dev drizzle-orm".', {
      cause,
    });
  }
  return { topology: chainTopology(options), cast: (setup) => cast(setup, options) };
}

function cast(setup: WorkerSetup, { seed, guard, outbox, order }: DrillOptions): Cast<ChainFindings> {
  const { env } = setup;
  const scratchUrl = new URL(env.MYSQL_URL as string);
  const databases = databasesOf(scratchUrl.pathname.slice(1));
  const traffic = new ChainTraffic(seed);
  const samples: MemorySample[] = [];

  const processesOf = (service: Service, hear: WorkerSpec["onNews"]): Worker[] =>
    STYLES.map(
      (style, index) =>
        new Worker({
          ...setup,
          name: `${service}-${index + 1}`,
          module: `chain/${service}`,
          args: [JSON.stringify({ guard, outbox, order } satisfies Protections), style],
          env: { ...env, MYSQL_URL: new URL(`/${databases[service]}${scratchUrl.search}`, scratchUrl).href },
          onNews(news, from) {
            if (news.is === "memory") samples.push({ ...news.memory, service, at: Date.now() });
            else hear(news, from);
          },
        }),
    );
  const payments = processesOf("payments", (news, from) => traffic.hearPayments(news, from));
  const ledger = processesOf("ledger", (news) => traffic.hearConsumer(news, false));
  let active: { worker: Worker; since: number } | undefined;
  const statements: Worker[] = processesOf("statements", (news, from) => {
    traffic.hearConsumer(news, true);
    if (!order || news.is !== "settled" || from.armed) return;
    if (active?.worker !== from) active = { worker: from, since: Date.now() };
    // A standby gets no message at which a fault could strike it, so the active process makes way.
    const isAwaited = statements.some(({ armed }) => armed);
    const turnMs = isAwaited ? SHORT_TURN_MS : TURNS_MS[statements.indexOf(from)];
    if (Date.now() - active.since < (turnMs as number)) return;
    active = undefined;
    from.send({ is: "hand over" });
  });

  return {
    traffic,
    queues: QUEUE_ROLES,
    publishers: payments,
    consumers: [...ledger, ...statements],
    // Faults that follow each other strike different services.
    relays: payments.flatMap((worker, index) => [worker, ledger[index] as Worker]),
    createTables: () => withMysql(env, (mysql) => createDatabases(mysql, databases)),
    unsent: () => withMysql(env, (mysql) => outboxRows(mysql, databases)),
    audit: async (aftermath) => ({
      workload: "chain",
      outbox,
      order,
      ...traffic.tally,
      ...(await withMysql(env, (mysql) => auditChain(mysql, databases, traffic.confirmed, aftermath))),
      memory: memoryPeaks(samples, aftermath.startedAt),
    }),
    remove: () => withMysql(env, (mysql) => dropDatabases(mysql, databases)),
  };
}
