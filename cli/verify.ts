import type { Command } from "commander";
import type { StackOutputs } from "../infra/base/outputs.ts";
import { progress, table, withSpinner } from "../operations/support/terminal.ts";
import { openStack, stackOption } from "./stack-option.ts";

export function register(program: Command): void {
  program
    .command("verify")
    .summary("check that the stack deduplicates, by publishing duplicates")
    .description(
      "Publishes duplicates through every node to scratch objects, compares the declared objects with the live ones, and checks Sentinel, replication and MySQL. Exits 1 when a check fails.",
    )
    .addOption(stackOption)
    .action(async (options: { stack: string }) => printVerification(await (await openStack(options)).reach()));
}

export async function printVerification(outputs: StackOutputs): Promise<void> {
  progress(`Verifying the stack: ${outputs.servers.description}`);
  const verdicts = await withSpinner((await import("../operations/verify/index.ts")).verify(outputs));
  console.log(table(verdicts.map(({ check, passed, detail }) => [passed ? "ok" : "FAILED", check, detail])));
  const failed = verdicts.filter(({ passed }) => !passed);
  if (failed.length > 0) throw new Error(`Verification failed: ${failed.map(({ check }) => check).join(", ")}.`);
}
