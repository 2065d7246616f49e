import { existsSync, readdirSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join, relative } from "node:path";
import { CHOICES_VARIABLE, NO_STATE_VARIABLE } from "../../infra/pulumi/choices.ts";
import { removeServers } from "../../infra/targets/local/groups.ts";
import { processesUnder, runningPid, terminate } from "../../infra/supervisor/processes.ts";
import { stop } from "../../infra/supervisor/server.ts";
import { packagePath } from "../../infra/base/package.ts";
import { projectRoot, serversPath } from "../../infra/base/project.ts";
import { progress, withSpinner } from "../support/terminal.ts";
import type { RunOptions } from "./engine.ts";
import { shortReport, StepLog, withoutSteps } from "./engine-output.ts";
import type { Stack } from "./stack.ts";

const UNATTENDED = ["--yes", "--suppress-outputs", "--suppress-permalink=true"];

/** The engine otherwise writes the whole state twice for each resource, which takes quadratic time. */
const ONE_CHECKPOINT = { PULUMI_EXPERIMENTAL: "true", PULUMI_SKIP_CHECKPOINTS: "true", [NO_STATE_VARIABLE]: "true" };
const MANY_RESOURCES = 200;

/**
 * Brings the stack in line with the program. A preview always comes first, because the policy pack can block a change
 * only there. On a local stack, the update is skipped when the preview finds nothing to change.
 */
export async function up(stack: Stack, { refresh = false, verbose = false } = {}): Promise<void> {
  // Pulumi refreshes before it runs the program, so stopped servers must be started first.
  if (refresh && stack.target === "local" && localServers(stack.name).some(({ pid }) => !pid)) {
    await up(stack, { verbose });
  }
  await stack.pulumi(["stack", "select", "--create"]);
  const flags = refresh ? ["--refresh"] : [];
  if (stack.target !== "local") {
    progress(`Previewing stack "${stack.name}" under the policy pack, and updating it`);
    return apply(stack, ["up", ...policyPack(), ...flags], verbose);
  }
  progress(`Previewing stack "${stack.name}" under the policy pack`);
  const plan = await preview(stack, { flags });
  if (/^Resources:\n +\d+ unchanged$/m.test(plan) && !refresh && !stack.unfinished) {
    console.log(verbose ? withoutSteps(plan).trim() : shortReport(plan));
    return;
  }
  progress("Starting the servers and declaring the topology");
  const choices = serversPath(stack.name, "choices");
  const env = { [CHOICES_VARIABLE]: choices, ...(isLargeFirstUp(plan) && ONE_CHECKPOINT) };
  await apply(stack, ["up", ...policyPack(), ...flags, "--skip-preview"], verbose, env);
  await rm(choices, { recursive: true, force: true });
}

/**
 * Such an update can do without checkpoints. It deletes nothing, and if it is killed, the next `up` declares the same
 * objects again, on the same servers.
 */
function isLargeFirstUp(plan: string): boolean {
  return Number(/^Resources:\n +\+ (\d+) to create$(?!\n +\S)/m.exec(plan)?.[1]) > MANY_RESOURCES;
}

/** Runs a preview under the policy pack, and prints nothing. It throws with the findings when they block the update. */
export function preview(
  stack: Stack,
  { flags = [], env }: { flags?: string[]; env?: Record<string, string> },
): Promise<string> {
  const args = ["preview", "--suppress-outputs", "--color=never", ...policyPack(), ...flags];
  return withSpinner(stack.pulumi(args, { env })).catch(throwFindings);
}

/** Runs a command that changes resources. It prints a summary, or with `verbose` all that Pulumi prints. */
async function apply(stack: Stack, args: string[], verbose: boolean, env?: RunOptions["env"]): Promise<void> {
  if (verbose) return void (await stack.pulumi([...args, ...UNATTENDED], { env, show: true }));
  const steps = new StepLog();
  const run = stack.pulumi([...args, ...UNATTENDED, "--color=never"], { env, onLine: (line) => steps.add(line) });
  const output = await withSpinner(run, () => steps.status())
    .finally(() => steps.changes() && console.log(steps.changes()))
    .catch(throwFindings);
  console.log(shortReport(output));
}

function throwFindings(error: Error): never {
  throw Object.assign(error, { message: withoutSteps(error.message) });
}

function policyPack(): string[] {
  return ["--policy-pack", relative(projectRoot(), packagePath("policies"))];
}

export async function destroy(stack: Stack, { verbose = false } = {}): Promise<void> {
  await stack.pulumi(["stack", "select", "--create"]);
  progress(`Destroying stack "${stack.name}"`);
  await apply(stack, ["destroy", "--skip-preview"], verbose);
  // An interrupted `up` may have started servers that never reached the state.
  if (stack.target === "local") await removeServers(serversPath(stack.name));
}

/** Stops a local stack's servers cleanly, and keeps their data. */
export async function down(stack: string): Promise<void> {
  const servers = localServers(stack).filter(({ pid }) => pid !== undefined);
  // The Sentinels stop first, so that stopping the primary does not start a failover.
  const sentinels = servers.filter(({ name }) => name.startsWith("sentinel"));
  for (const batch of [sentinels, servers.filter((server) => !sentinels.includes(server))]) {
    if (batch.length > 0) progress(`Stopping ${batch.map(({ name }) => name).join(", ")}`);
    await Promise.all(batch.map((server) => stop(server)));
  }
  await terminate(() => processesUnder(serversPath(stack)));
}

/** The servers that have a folder in a local stack, with the process id of those that run. */
export function localServers(stack: string): { name: string; dir: string; pid: number | undefined }[] {
  const folders = (parent: string): string[] =>
    existsSync(parent)
      ? readdirSync(parent, { withFileTypes: true })
          .filter((entry) => entry.isDirectory())
          .map(({ name }) => name)
      : [];
  return folders(serversPath(stack)).flatMap((group) =>
    folders(serversPath(stack, group)).map((name) => {
      const dir = join(serversPath(stack, group), name);
      return { name, dir, pid: runningPid(dir) };
    }),
  );
}
