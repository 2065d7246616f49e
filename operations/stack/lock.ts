import { existsSync } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { withLock } from "../../infra/supervisor/lock.ts";
import { MARK, processesUnder, terminate } from "../../infra/supervisor/processes.ts";
import { privatePath } from "../../infra/base/project.ts";
import type { Stack } from "./stack.ts";
import { progress } from "../support/terminal.ts";

/**
 * Runs `work` while no other oncemq command on this machine changes the stack. On a local stack, it first clears
 * away what a command that was killed left behind. Other stacks share a backend, whose lock may be a colleague's.
 */
export async function exclusively<T>(stack: Stack, work: () => Promise<T>): Promise<T> {
  const mark = privatePath(`running-${stack.name}`);
  const onBusy = (): never => {
    throw new Error(`Another oncemq command is changing stack "${stack.name}". Try again when it has ended.`);
  };
  if (stack.target !== "local") return withLock(mark, work, onBusy);

  const recovering = async (): Promise<T> => {
    stack.unfinished = existsSync(mark);
    if (stack.unfinished) await recover(stack, mark);
    await writeFile(mark, "");
    // The engine and its plugins inherit the mark, so that the next command can end those that outlive us.
    stack.engine.env[MARK] = mark;
    const result = await work();
    await rm(mark);
    return result;
  };
  return withLock(mark, recovering, onBusy);
}

async function recover(stack: Stack, mark: string): Promise<void> {
  await terminate(() => processesUnder(mark), "SIGKILL");
  await stack.pulumi(["stack", "select", "--create"]);
  await stack.pulumi(["cancel", "--yes"]);
  const state = JSON.parse(await stack.pulumi(["stack", "export"])) as {
    deployment?: { pending_operations?: unknown };
  };
  if (!state.deployment?.pending_operations) return;
  // Every step of a local stack is safe to take again, so the ones that were cut short are simply forgotten.
  progress("Picking up after an interrupted run");
  delete state.deployment.pending_operations;
  await stack.pulumi(["stack", "import"], { input: JSON.stringify(state) });
}
