import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { delimiter, join } from "node:path";
import { execa } from "execa";
import { parseDocument } from "yaml";
import { embeddedEngine } from "../../infra/pulumi/embedded/index.ts";
import { readOrEmpty } from "../../infra/supervisor/processes.ts";
import { privatePath, projectRoot } from "../../infra/base/project.ts";
import { targetOf } from "../../infra/base/settings.ts";
import { progress } from "../support/terminal.ts";

/** A Pulumi CLI, and the environment that selects its backend. */
export interface Engine {
  command: string;
  env: Record<string, string | undefined>;
}

export function settingsFile(stack: string): string {
  return join(projectRoot(), `Pulumi.${stack}.yaml`);
}

export function stackTarget(stack: string): ReturnType<typeof targetOf> {
  if (!/^\w[\w.-]*$/.test(stack))
    throw new Error(`"${stack}" is not a stack name. Use letters, digits, "_", "." and "-".`);
  const settings = parseDocument(readOrEmpty(settingsFile(stack)));
  if (settings.errors[0]) throw new Error(`${settingsFile(stack)}: ${settings.errors[0].message}`);
  return targetOf(stack, settings.getIn(["config", "oncemq:target"]));
}

/** A local stack runs on the embedded engine. Any other lives in the team's backend, under the stock CLI if there is one. */
export async function engineFor(stack: string): Promise<Engine> {
  const target = stackTarget(stack);
  if (target === "local") return embedded(stack);
  const stock = (process.env.PATH ?? "").split(delimiter).some((dir) => existsSync(join(dir, "pulumi")));
  if (stock) return { command: "pulumi", env: {} };
  if (target === "existing") return embedded(stack);
  throw new Error(
    `Stack "${stack}" is on Kubernetes, which needs the stock Pulumi CLI on PATH: https://www.pulumi.com/docs/install/`,
  );
}

export async function embedded(stack: string): Promise<Engine> {
  const local = stackTarget(stack) === "local";
  if (!local && !process.env.PULUMI_BACKEND_URL) {
    throw new Error(
      `Stack "${stack}" needs a home for its state. Set PULUMI_BACKEND_URL and PULUMI_CONFIG_PASSPHRASE.`,
    );
  }
  await mkdir(privatePath(), { recursive: true, mode: 0o700 });
  await writeFile(privatePath(".gitignore"), "*\n");
  const { command, env } = await embeddedEngine(privatePath("pulumi"), progress);
  return { command, env: { ...env, ...(local && (await privateBackend(stack))) } };
}

/** State in the project's own folder, under a generated passphrase. Variables meant for another stack are hidden. */
async function privateBackend(stack: string): Promise<Engine["env"]> {
  const passphrase = privatePath("passphrase");
  if (!existsSync(passphrase)) {
    await mkdir(privatePath("state"), { recursive: true });
    // A salt left from an earlier passphrase would be refused as a wrong one.
    if (existsSync(settingsFile(stack))) {
      await writeFile(
        settingsFile(stack),
        (await readFile(settingsFile(stack), "utf8")).replace(/^encryptionsalt:.*\r?\n?/m, ""),
      );
    }
    await writeFile(passphrase, randomBytes(32).toString("hex"), { mode: 0o600 });
  }
  return {
    // Relative, because Pulumi does not decode the URL, and the project's path may hold any character.
    PULUMI_BACKEND_URL: "file://./.oncemq/state",
    PULUMI_CONFIG_PASSPHRASE: undefined,
    PULUMI_CONFIG_PASSPHRASE_FILE: passphrase,
  };
}

export interface RunOptions {
  /** Connect the engine to the terminal, instead of returning its output. */
  show?: boolean;
  input?: string;
  env?: Engine["env"];
}

/** Runs a Pulumi command in the project, and throws when it fails. The first Ctrl-C lets it finish its current steps. */
export async function runPulumi(
  engine: Engine,
  args: string[],
  { show, input, env }: RunOptions = {},
): Promise<string> {
  const child = execa(engine.command, args, {
    cwd: projectRoot(),
    env: { ...engine.env, ...env },
    ...(show ? { stdio: "inherit" } : { input: input ?? "" }),
    // In a session of its own, it gets each signal once, from us. A second one would end it in mid-step.
    detached: true,
    maxBuffer: Infinity,
    reject: false,
  });
  const signals = ["SIGINT", "SIGTERM", "SIGHUP"] as const;
  let interrupted = false;
  const interrupt = (): void => {
    interrupted = true;
    child.kill("SIGINT");
  };
  for (const name of signals) process.on(name, interrupt);
  const { failed, exitCode = 1, stdout = "", stderr = "" } = await child;
  for (const name of signals) process.off(name, interrupt);

  if (interrupted as boolean)
    throw Object.assign(new Error('Interrupted. "oncemq up" or "oncemq destroy" finishes what was begun.'), {
      exitCode: 130,
    });
  if (failed) throw Object.assign(new Error(`${stdout}\n${stderr}\npulumi ${args[0]} failed.`.trim()), { exitCode });
  return stdout;
}
