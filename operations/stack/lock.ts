import { hash } from "node:crypto";
import { existsSync } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { cacheDir } from "../../infra/supervisor/tools.ts";
import { withFileLock } from "../../infra/supervisor/file-lock.ts";
import { withLock } from "../../infra/supervisor/lock.ts";
import { OWNER_VARIABLE, processesUnder, terminate } from "../../infra/supervisor/processes.ts";
import { privatePath } from "../../infra/base/project.ts";
import type { Stack } from "./stack.ts";
import { progress } from "../support/terminal.ts";

/**
 * Runs `work` while no other oncemq command on this machine changes the stack. On a local stack, it first
 * cleans up after a killed command. It never does so on a shared backend, where a colleague may hold the lock.
 */
export async function exclusively<T>(stack: Stack, work: () => Promise<T>): Promise<T> {
  const marker = privatePath(`running-${stack.name}`);
  const onBusy = (file?: string): never => {
    const stale = file ? ` If none runs, delete ${file}.` : "";
    throw new Error(`Another oncemq command is changing stack "${stack.name}". Try again when it has ended.${stale}`);
  };
  // The local stack's lock exists only on Linux.
  if (stack.target !== "local") return withFileLock(join(cacheDir(), "locks", hash("sha256", marker)), work, onBusy);

  const recovering = async (): Promise<T> => {
    stack.unfinished = existsSync(marker);
    if (stack.unfinished) await recover(stack, marker);
    await writeFile(marker, "");
    // The engine and its plugins inherit this variable, so the next command can kill any that are left running.
    stack.engine.env[OWNER_VARIABLE] = marker;
    const result = await work();
    await rm(marker);
    return result;
  };
  return withLock(marker, recovering, onBusy);
}

async function recover(stack: Stack, marker: string): Promise<void> {
  await terminate(() => processesUnder(marker), "SIGKILL");
  await stack.pulumi(["stack", "select", "--create"]);
  await stack.pulumi(["cancel", "--yes"]);
  const state = JSON.parse(await stack.pulumi(["stack", "export"])) as {
    deployment?: { pending_operations?: unknown };
  };
  if (!state.deployment?.pending_operations) return;
  // Every step of a local stack is idempotent, so the interrupted ones can be dropped from the state.
  progress("Resuming after an interrupted run");
  delete state.deployment.pending_operations;
  await stack.pulumi(["stack", "import"], { input: JSON.stringify(state) });
}
