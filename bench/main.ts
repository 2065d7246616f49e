// `npm run bench -- --help`. docs/performance.md has the method and the figures.
import { availableParallelism, cpus } from "node:os";
import { Argument, program } from "commander";
import { stringify } from "yaml";
import { progress } from "../operations/support/terminal.ts";
import setup from "../test/support/global-setup.ts";
import { bytesPerKey, consumerMegabytes } from "./footprint.ts";
import { latency } from "./latency.ts";
import { outbox } from "./outbox.ts";
import {
  clusterExchangeVsFanout,
  dedupExchangeVsFanout,
  dedupQueueVsPlain,
  queuedKeys,
  replicatedDedupVsQuorum,
} from "./plugin.ts";
import type { Comparison } from "./rounds.ts";
import { upTimes } from "./stack.ts";
import { consuming, publishing } from "./throughput.ts";
import { withCluster, withWorkbench } from "./workbench.ts";

async function plugin(duplicates: boolean): Promise<Record<string, Comparison>> {
  const oneNode = await withWorkbench(async ({ broker }) => ({
    dedupQueueVsPlain: await dedupQueueVsPlain(broker, { duplicates }),
    dedupExchangeVsFanout: await dedupExchangeVsFanout(broker, { duplicates }),
  }));
  const cluster = await withCluster(async (broker) => ({
    clusterExchangeVsFanout: await clusterExchangeVsFanout(broker, { duplicates }),
    replicatedDedupVsQuorum: await replicatedDedupVsQuorum(broker, { duplicates }),
  }));
  return { ...oneNode, ...cluster };
}

const SUITES = {
  kit: () => withWorkbench(async (bench) => ({ ...(await consuming(bench, false)), ...(await publishing(bench)) })),
  plugin: () => plugin(false),
  outbox: () => withWorkbench(outbox),
  duplicates: async () => ({ ...(await withWorkbench((bench) => consuming(bench, true))), ...(await plugin(true)) }),
  latency: () => withWorkbench(latency),
  footprint: () =>
    withWorkbench(async (bench) => ({
      bytesPerKey: await bytesPerKey(bench),
      consumerMegabytes: await consumerMegabytes(bench),
    })),
  keys: () =>
    withWorkbench(async ({ broker }) => [await queuedKeys(broker, 100_000), await queuedKeys(broker, 1_000_000)]),
  up: upTimes,
};
type Suite = keyof typeof SUITES;

async function run(suites: Suite[], { json }: { json?: boolean }): Promise<void> {
  const removeServers = await setup();
  // The servers outlive the process that starts them.
  for (const signal of ["SIGINT", "SIGTERM"])
    process.once(signal, () => void removeServers().then(() => process.exit(130)));
  const results: { [Name in Suite]?: Awaited<ReturnType<(typeof SUITES)[Name]>> } = {};
  try {
    for (const suite of suites) {
      progress(`Measuring: ${suite}`);
      Object.assign(results, { [suite]: await SUITES[suite]() });
    }
  } finally {
    await removeServers();
  }
  const ratios = Object.entries<Comparison>({ ...results.kit, ...results.plugin, ...results.outbox?.ratios }).map(
    ([name, { ratio }]) => [name, ratio] as const,
  );
  const machine = `${availableParallelism()} cores of ${cpus()[0]?.model}, Node.js ${process.version}`;
  const report = { machine, ...results, ratios: Object.fromEntries(ratios) };
  const rounded = (_key: string, value: unknown): unknown =>
    typeof value === "number" ? Number(value.toPrecision(3)) : value;
  console.log(json ? JSON.stringify(report, rounded) : stringify(report, rounded));
}

await program
  .name("npm run bench --")
  .addArgument(new Argument("[suites...]").choices(Object.keys(SUITES)).default(["kit", "plugin", "outbox"]))
  .option("--json", "print one JSON object")
  .action(run)
  .parseAsync();
