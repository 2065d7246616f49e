/** Throw-away Pulumi projects, driven through the oncemq command as a user would. */
import { copyFileSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { parseEnv } from "node:util";
import { execa, type Options } from "execa";
import { parseDocument } from "yaml";
import { readOrEmpty } from "../../infra/supervisor/processes.ts";
import { packagePath } from "../../infra/base/package.ts";
import { removeWithServers, scratchDir } from "./servers.ts";

/** A folder with the stock Pulumi CLI, its language host and the official providers. Suites that need it skip without. */
export const stockPulumi = process.env.ONCEMQ_STOCK_PULUMI;

export const ONE_OF_EACH = { rabbitmq: { nodes: 1 }, redis: { replicas: 0, sentinels: 1 } };

/** `topology` is what `defineTopology` takes, or absent for the example. `settings` are the `oncemq:` keys. */
export function project({ topology, settings = ONE_OF_EACH }: { topology?: object; settings?: object } = {}) {
  const dir = scratchDir("a project");
  const options = { cwd: dir, all: true, reject: false, stdin: "ignore" } as const;
  const self = {
    dir,
    write: (name: string, text: string) => writeFileSync(join(dir, name), text),

    setTopology: (input: object) =>
      self.write(
        "topology.ts",
        `import { defineTopology } from "oncemq/topology";\nexport default defineTopology(${JSON.stringify(input)});\n`,
      ),

    /** Sets these keys, and keeps the rest of the file. */
    configure(values: object, stack = "local") {
      const file = parseDocument(readOrEmpty(join(dir, `Pulumi.${stack}.yaml`)));
      for (const [key, value] of Object.entries(values)) file.setIn(["config", `oncemq:${key}`], value);
      self.write(`Pulumi.${stack}.yaml`, String(file));
    },

    /** Starts the command. The result has `exitCode` and `all`; a failure does not throw. */
    oncemq: (args: string[], extra: Pick<Options, "env"> = {}) =>
      execa(process.execPath, [packagePath("cli/oncemq.js"), ...args], { ...options, ...extra }),

    /** Runs the command, and throws with its output when it fails. */
    async ok(...args: string[]) {
      const result = await self.oncemq(args);
      if (result.failed) throw new Error(`oncemq ${args.join(" ")} failed:\n${result.all}`);
      return result;
    },

    env: async (...args: string[]) => parseEnv((await self.ok("env", ...args)).stdout) as Record<string, string>,

    /** The stock CLI, on the state that the embedded engine keeps for the local stack. */
    stock: (args: string[], env: Record<string, string> = {}) =>
      execa(join(stockPulumi!, "pulumi"), [...args, "--stack", "local", "--non-interactive"], {
        ...options,
        env: {
          PATH: [stockPulumi, process.env.PATH].join(delimiter),
          PULUMI_HOME: join(dir, ".stock-home"),
          PULUMI_BACKEND_URL: "file://./.oncemq/state",
          PULUMI_CONFIG_PASSPHRASE_FILE: join(dir, ".oncemq/passphrase"),
          PULUMI_SKIP_UPDATE_CHECK: "true",
          PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION: "true",
          ...env,
        },
      }),

    remove: () => removeWithServers(dir),
  };

  copyFileSync(packagePath("Pulumi.yaml"), join(dir, "Pulumi.yaml"));
  self.write("program.ts", readOrEmpty(packagePath("program.ts")).replace("./examples/topology.ts", "./topology.ts"));
  if (topology) self.setTopology(topology);
  else copyFileSync(packagePath("examples/topology.ts"), join(dir, "topology.ts"));
  if (Object.keys(settings).length > 0) self.configure(settings);
  return self;
}

export type Project = ReturnType<typeof project>;
