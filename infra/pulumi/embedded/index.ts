/**
 * The Pulumi engine from conda-forge comes without the programs that the stock installer puts beside it. This folder
 * supplies them, so that a stack comes up with no download beyond npm and conda-forge.
 */
import { mkdir, rename, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { installEngine } from "../../supervisor/tools.ts";
import { moduleArguments } from "../../base/package.ts";
import { PROVIDER_VERSION } from "./rabbitmq/version.ts";

const { resolve } = createRequire(import.meta.url);

/** Sets up the engine with `home` as its PULUMI_HOME, and returns its command and environment. */
export async function embeddedEngine(
  home: string,
  progress?: (text: string) => void,
): Promise<{ command: string; env: Record<string, string> }> {
  const command = await installEngine(progress);
  await Promise.all([
    plugin(home, "language-nodejs", "1.0.0", moduleArguments("infra/pulumi/embedded/language-host")),
    plugin(home, "resource-rabbitmq", PROVIDER_VERSION, moduleArguments("infra/pulumi/embedded/rabbitmq/provider")),
    plugin(home, "resource-pulumi-nodejs", "1.0.0", [resolve("@pulumi/pulumi/cmd/dynamic-provider")]),
    plugin(home, "analyzer-policy", "1.0.0", [resolve("@pulumi/pulumi/cmd/run-policy-pack")]),
  ]);
  return {
    command,
    env: {
      PULUMI_HOME: home,
      PULUMI_SKIP_UPDATE_CHECK: "true",
      PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION: "true",
      PULUMI_IGNORE_AMBIENT_PLUGINS: "true",
    },
  };
}

/** Writes a launcher where the engine looks for installed plugins. The write is atomic, as an engine may be running. */
async function plugin(home: string, name: string, version: string, nodeArguments: string[]): Promise<void> {
  const path = join(home, "plugins", `${name}-v${version}`, `pulumi-${name}`);
  const words = [process.execPath, ...nodeArguments].map((word) => `'${word.replaceAll("'", "'\\''")}'`);
  await mkdir(dirname(path), { recursive: true });
  await writeFile(`${path}.${process.pid}`, `#!/bin/sh\nexec ${words.join(" ")} "$@"\n`, { mode: 0o755 });
  await rename(`${path}.${process.pid}`, path);
}
