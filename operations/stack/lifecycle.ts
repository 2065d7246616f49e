import { existsSync, readdirSync } from "node:fs";
import { join, relative } from "node:path";
import { removeServers } from "../../infra/targets/local/groups.ts";
import { processesUnder, runningPid, terminate } from "../../infra/supervisor/processes.ts";
import { stop } from "../../infra/supervisor/server.ts";
import { packagePath } from "../../infra/base/package.ts";
import { projectRoot, serversPath } from "../../infra/base/project.ts";
import type { Stack } from "./stack.ts";
import { progress } from "../support/terminal.ts";

const UNATTENDED = ["--yes", "--suppress-outputs", "--suppress-permalink=true"];

/**
 * Brings the stack in line with the program. A preview always comes first, as only there can the policy pack block
 * anything. On a local stack it is quiet, and the update is left out when it would change nothing.
 */
export async function up(stack: Stack, { refresh = false } = {}): Promise<void> {
  // A refresh comes before the program runs, and needs a broker to read from.
  if (refresh && stack.target === "local" && localServers(stack.name).some(({ pid }) => !pid)) await up(stack);
  await stack.pulumi(["stack", "select", "--create"]);
  const flags = refresh ? ["--refresh"] : [];
  progress(`Previewing stack "${stack.name}" under the policy pack`);
  if (stack.target === "local") {
    const plan = await preview(stack, { flags });
    if (/^Resources:\n +\d+ unchanged$/m.test(plan) && !refresh && !stack.unfinished) {
      console.log(withoutSteps(plan).trim());
      return;
    }
    progress("Starting the servers and declaring the topology");
    flags.push("--skip-preview");
  }
  await stack.pulumi(["up", ...UNATTENDED, ...policyPack(), ...flags], { show: true });
}

/** A quiet preview under the policy pack. It throws with the findings when the update would be refused. */
export function preview(
  stack: Stack,
  { flags = [], env }: { flags?: string[]; env?: Record<string, string> },
): Promise<string> {
  return stack
    .pulumi(["preview", "--suppress-outputs", "--color=never", ...policyPack(), ...flags], { env })
    .catch((error: Error) => {
      throw Object.assign(error, { message: withoutSteps(error.message) });
    });
}

function policyPack(): string[] {
  return ["--policy-pack", relative(projectRoot(), packagePath("policies"))];
}

/** The engine's output from its findings on, without the line for each resource before them. */
function withoutSteps(output: string): string {
  return output.slice(Math.max(0, output.search(/^(Policies|Diagnostics|Resources):/m)));
}

export async function destroy(stack: Stack): Promise<void> {
  await stack.pulumi(["stack", "select", "--create"]);
  progress(`Destroying stack "${stack.name}"`);
  await stack.pulumi(["destroy", ...UNATTENDED, "--skip-preview"], { show: true });
  // An interrupted `up` may have started servers that never reached the state.
  if (stack.target === "local") await removeServers(serversPath(stack.name));
}

/** Stops a local stack's servers cleanly, and keeps their data. */
export async function down(stack: string): Promise<void> {
  const servers = localServers(stack).filter(({ pid }) => pid !== undefined);
  // Sentinels go first, so that stopping the primary is no failover.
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
