import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { execa } from "execa";
import { parseDocument } from "yaml";
import { embeddedEngine } from "../../infra/pulumi/embedded/index.ts";
import { readOrEmpty } from "../../infra/supervisor/processes.ts";
import { requireLinux } from "../../infra/supervisor/tools.ts";
import { privatePath, projectRoot } from "../../infra/base/project.ts";
import { targetOf } from "../../infra/base/settings.ts";
import { progress, withSpinner } from "../support/terminal.ts";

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

/** A local stack uses the embedded engine. Any other uses the team's backend, with the stock CLI if it is on PATH. */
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
      `Stack "${stack}" needs a backend for its state. Set PULUMI_BACKEND_URL and PULUMI_CONFIG_PASSPHRASE.`,
    );
  }
  if (local) requireLinux();
  await mkdir(privatePath(), { recursive: true, mode: 0o700 });
  await writeFile(privatePath(".gitignore"), "*\n");
  const { command, env } = await withSpinner(embeddedEngine(privatePath("pulumi"), progress));
  return { command, env: { ...env, ...(local && (await privateBackend(stack))) } };
}

/** Keeps the state in the project's folder, under a generated passphrase. It overrides the user's Pulumi variables. */
async function privateBackend(stack: string): Promise<Engine["env"]> {
  const passphrase = privatePath("passphrase");
  if (!existsSync(passphrase)) {
    await mkdir(privatePath("state"), { recursive: true });
    // With the salt of an earlier passphrase, Pulumi would reject the new passphrase.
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
  /** Called with each line of standard output as it arrives, unless `show` is set. */
  onLine?: (line: string) => void;
  input?: string;
  env?: Engine["env"];
}

/** Runs a Pulumi command in the project, and throws when it fails. The first Ctrl-C lets it finish its current steps. */
export async function runPulumi(
  engine: Engine,
  args: string[],
  { show, onLine, input, env }: RunOptions = {},
): Promise<string> {
  const child = execa(engine.command, args, {
    cwd: projectRoot(),
    env: { ...engine.env, ...env },
    ...(show ? { stdio: "inherit" } : { input: input ?? "" }),
    // In its own session, Pulumi gets Ctrl-C only once, from this process. A second signal would end it in mid-step.
    detached: true,
    maxBuffer: Infinity,
    reject: false,
  });
  if (onLine && child.stdout) createInterface({ input: child.stdout }).on("line", onLine);
  const signals = ["SIGINT", "SIGTERM", "SIGHUP"] as const;
  let interrupted = false;
  const interrupt = (): void => {
    if (onLine && !interrupted) progress("Stopping once the running steps have finished");
    interrupted = true;
    child.kill("SIGINT");
  };
  for (const name of signals) process.on(name, interrupt);
  const { failed, exitCode = 1, stdout = "", stderr = "" } = await child;
  for (const name of signals) process.off(name, interrupt);

  if (interrupted as boolean)
    throw Object.assign(new Error('Interrupted. "oncemq up" or "oncemq destroy" finishes the work.'), {
      exitCode: 130,
    });
  if (failed) throw Object.assign(new Error(`${stdout}\n${stderr}\npulumi ${args[0]} failed.`.trim()), { exitCode });
  return stdout;
}
