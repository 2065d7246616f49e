import { setMaxListeners } from "node:events";
import type { Environment } from "../../infra/base/environment.ts";
import { OWNER_VARIABLE, processesUnder, terminate } from "../../infra/supervisor/processes.ts";
import { serversPath } from "../../infra/base/project.ts";
import { amqpUrls, managementOf, withMysql } from "../support/clients.ts";
import { exclusively } from "../stack/lock.ts";
import { withScratch } from "../stack/scratch.ts";
import type { Stack } from "../stack/stack.ts";
import { progress } from "../support/terminal.ts";
import { audit } from "./audit.ts";
import { HEARTBEAT_SECONDS, type Scene } from "./faults.ts";
import { LEDGER_SQL, readEntries } from "./ledger.ts";
import type { DrillOptions } from "./options.ts";
import { drained, leftovers } from "./queues.ts";
import type { Report } from "./report.ts";
import { run } from "./run.ts";
import { schedule } from "./schedule.ts";
import { LocalServers } from "./servers.ts";
import { Traffic } from "./traffic.ts";
import { Worker, type WorkerSpec } from "./workers/worker.ts";
import { QUEUE_ROLES, topology } from "./workload.ts";

const PUBLISHERS = 2;
const CONSUMER_STYLES = ["single", "batch", "batch"];

/**
 * Runs the ledger workload under faults, and audits it. Throws when the drill could not be carried through, as after
 * `abort`: by then the servers are back and the scratch objects are gone.
 */
export async function drill(stack: Stack, options: DrillOptions, abort: AbortController): Promise<Report> {
  if (stack.target !== "local") {
    throw new Error(`The drill kills servers, so it runs on a local stack only. "${stack.name}" is ${stack.target}.`);
  }
  const plan = schedule(options);
  const { seed, guard } = options;
  const { signal } = abort;
  const fail = (error: unknown): void => abort.abort(error);
  setMaxListeners(0, signal);

  return exclusively(stack, async () => {
    // With this mark, the next drill or `oncemq down` ends a worker that was frozen when a drill was killed.
    const mark = serversPath(stack.name, "drill");
    await terminate(() => processesUnder(mark), "SIGKILL");
    const outputs = await stack.outputs();
    const management = managementOf(outputs.environment);
    const servers = await LocalServers.open(stack.name, management);
    progress(`Drill with seed ${seed} and guard ${guard}: ${outputs.servers.description}`);

    return withScratch(outputs, topology, async (scratch, { vhost }) => {
      await withMysql(scratch, (mysql) => mysql.query(LEDGER_SQL));
      const traffic = new Traffic(seed);
      const common = { env: workerEnvironment(scratch, mark), signal, onCrash: fail };
      const scene: Scene = { vhost, servers, traffic, queues: QUEUE_ROLES, signal, ...cast(common, traffic, options) };
      const workers = [...scene.publishers, ...scene.consumers];
      try {
        await Promise.all(workers.map((worker) => worker.start()));
        const startedAt = Date.now();
        const faults = await run(scene, plan, options, fail);

        progress("Waiting until the work and delay queues are empty");
        const stuck = await drained(management, vhost, traffic, signal);
        await Promise.all(workers.map((worker) => worker.stop()));
        signal.throwIfAborted();
        const { queued, parked } = await leftovers(scratch);
        const entries = await withMysql(scratch, readEntries);
        const transfers = [...traffic.transfers.values()];
        const found = audit({ guard, startedAt, transfers, entries, faults, queued: Math.max(stuck, queued), parked });
        const durationMs = Date.now() - startedAt;
        const passed = found.broken.length === 0;
        return { passed, seed, guard, plugin: outputs.plugin, durationMs, ...traffic.tally, ...found };
      } catch (error) {
        fail(error);
        throw signal.reason; // The first failure, and not one of the aborts that it caused.
      } finally {
        await Promise.all(workers.map((worker) => worker.kill()));
        await servers.flushRedis(vhost);
      }
    });
  });
}

function workerEnvironment(scratch: Environment, mark: string): Environment {
  const urls = amqpUrls(scratch).map((url) => `${url}?heartbeat=${HEARTBEAT_SECONDS}`);
  return { ...scratch, AMQP_URLS: urls.join(), [OWNER_VARIABLE]: mark };
}

function cast(
  common: Pick<WorkerSpec, "env" | "signal" | "onCrash">,
  traffic: Traffic,
  { guard }: DrillOptions,
): Pick<Scene, "publishers" | "consumers"> {
  const worker = (module: WorkerSpec["module"], index: number, args: string[], onNews: WorkerSpec["onNews"]): Worker =>
    new Worker({ ...common, name: `${module}-${index + 1}`, module, args, onNews });
  return {
    publishers: Array.from({ length: PUBLISHERS }, (_, index) =>
      worker("publisher", index, [], (news, from) => traffic.hearPublisher(news, from)),
    ),
    consumers: CONSUMER_STYLES.map((style, index) =>
      worker("consumer", index, [guard, style], (news) => traffic.hearConsumer(news)),
    ),
  };
}
