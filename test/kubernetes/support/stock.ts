import { mkdir, mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { delimiter, dirname, join } from "node:path";
import { execa } from "execa";
import { afterAll } from "vitest";
import { stringify } from "yaml";
import type { StackOutputs } from "../../../infra/base/outputs.ts";
import { packagePath } from "../../../infra/base/package.ts";
import { stockPulumi } from "../../support/project.ts";
import { KUBECONFIG } from "./namespace.ts";

/** The stack "staging" under the stock Pulumi CLI, with its state in `state`. */
export function useStockPulumi(state: string) {
  const checkouts: string[] = [];
  afterAll(async () => {
    for (const dir of checkouts) await rm(dir, { recursive: true });
  });

  /** A CI job on a new machine: the committed files, a kubeconfig, the backend's URL and the passphrase. */
  async function checkout(config: object, topology: string) {
    await mkdir(state, { recursive: true });
    await mkdir(packagePath(".tmp"), { recursive: true });
    const dir = await mkdtemp(packagePath(".tmp", "stock-"));
    checkouts.unshift(dir);
    await writeFile(join(dir, "Pulumi.yaml"), await readFile(packagePath("Pulumi.yaml")));
    await writeFile(join(dir, "Pulumi.staging.yaml"), stringify({ config }));
    await writeFile(join(dir, "topology.ts"), topology);
    const program = await readFile(packagePath("program.ts"), "utf8");
    await writeFile(join(dir, "program.ts"), program.replace("./examples/", "./"));
    await writeFile(join(dir, "kubeconfig"), await readFile(KUBECONFIG));
  }

  function run(command: string, args: string) {
    const cwd = checkouts[0]!;
    const env = {
      PATH: [stockPulumi, dirname(process.execPath), "/usr/bin", "/bin"].join(delimiter),
      HOME: process.env.HOME,
      KUBECONFIG: join(cwd, "kubeconfig"),
      PULUMI_HOME: join(cwd, ".pulumi"),
      PULUMI_BACKEND_URL: `file://${state}`,
      PULUMI_CONFIG_PASSPHRASE: "only for this test",
      PULUMI_SKIP_UPDATE_CHECK: "true",
      PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION: "true",
    };
    return execa(command, [...args.split(" "), "--stack", "staging"], { cwd, env, extendEnv: false, all: true });
  }

  return {
    checkout,
    run,
    pulumi: async (args: string) => (await run("pulumi", args)).all,
    oncemq: async (args: string) => (await run(packagePath("cli/oncemq.js"), args)).all,
    outputs: async (): Promise<StackOutputs> =>
      JSON.parse((await run("pulumi", "stack output --json --show-secrets")).stdout),
  };
}
