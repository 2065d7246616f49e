import { setMaxListeners } from "node:events";
import type { Environment } from "../../infra/base/environment.ts";
import { OWNER_VARIABLE, processesUnder, terminate } from "../../infra/supervisor/processes.ts";
import { serversPath } from "../../infra/base/project.ts";
import { amqpUrls, managementOf } from "../support/clients.ts";
import { exclusively } from "../stack/lock.ts";
import { withScratch } from "../stack/scratch.ts";
import type { Stack } from "../stack/stack.ts";
import { progress } from "../support/terminal.ts";
import type { Workload } from "./cast.ts";
import { chainWorkload } from "./chain/index.ts";
import { HEARTBEAT_SECONDS } from "./faults/scene.ts";
import { ledgerWorkload } from "./ledger/index.ts";
import type { DrillOptions } from "./options.ts";
import { drained, leftovers } from "./queues.ts";
import type { Findings, Report } from "./report.ts";
import { run } from "./run.ts";
import { deckFor, schedule } from "./schedule.ts";
import { LocalServers } from "./servers.ts";

/**
 * Runs a workload under faults, and audits it. Throws when the drill could not be carried through, as after
 * `abort`: by then the servers are back and the scratch objects are gone.
 */
export async function drill(stack: Stack, options: DrillOptions, abort: AbortController): Promise<Report> {
  if (stack.target !== "local") {
    throw new Error(`The drill kills servers, so it runs on a local stack only. "${stack.name}" is ${stack.target}.`);
  }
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
    const workload: Workload<Findings> =
      options.workload === "chain" ? chainWorkload(options, outputs.plugin) : ledgerWorkload(options);
    const plan = schedule({ seed, ...deckFor(options, servers.brokers.length) });
    progress(`Drill with seed ${seed} and guard ${guard}: ${outputs.servers.description}`);

    return withScratch(outputs, workload.topology, async (scratch, topology) => {
      const { vhost } = topology;
      const cast = workload.cast({ env: workerEnvironment(scratch, mark), signal, onCrash: fail });
      const workers = [...cast.publishers, ...cast.consumers];
      try {
        await cast.createTables();
        await Promise.all(workers.map((worker) => worker.start()));
        const startedAt = Date.now();
        const faults = await run({ ...cast, vhost, servers, signal }, plan, options, fail);

        progress("Waiting until the work and delay queues are empty");
        const stuck = await drained(management, topology, cast, signal);
        await Promise.all(workers.map((worker) => worker.stop()));
        signal.throwIfAborted();
        const { queued, parked } = await leftovers(scratch, topology);
        const found = await cast.audit({ startedAt, faults, queued: Math.max(stuck, queued), parked });
        const durationMs = Date.now() - startedAt;
        return { passed: found.broken.length === 0, seed, guard, plugin: outputs.plugin, durationMs, ...found };
      } catch (error) {
        fail(error);
        throw signal.reason; // The first failure, and not one of the aborts that it caused.
      } finally {
        await Promise.all(workers.map((worker) => worker.kill()));
        await servers.flushRedis(vhost);
        await cast.remove?.();
      }
    });
  });
}

function workerEnvironment(scratch: Environment, mark: string): Environment {
  const urls = amqpUrls(scratch).map((url) => `${url}?heartbeat=${HEARTBEAT_SECONDS}`);
  return { ...scratch, AMQP_URLS: urls.join(), [OWNER_VARIABLE]: mark };
}
