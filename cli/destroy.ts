import type { Command } from "commander";
import { confirm } from "./confirm.ts";
import { openStack, stackOption } from "./stack-option.ts";

export function register(program: Command): void {
  program
    .command("destroy")
    .summary("delete the stack, with its messages")
    .description(
      "Shows how many messages would be lost, asks for confirmation, and deletes the stack's resources and a local stack's data.",
    )
    .addOption(stackOption)
    .option("-y, --yes", "do not ask")
    .option("--verbose", "print all of Pulumi's output, with a line for each resource")
    .action(async (options: { stack: string; yes?: boolean; verbose?: boolean }) => {
      const { exclusively } = await import("../operations/stack/lock.ts");
      const { destroy } = await import("../operations/stack/lifecycle.ts");
      const { messagesAtStake } = await import("../operations/stack/at-stake.ts");
      const stack = await openStack(options);
      console.log(await messagesAtStake(stack));
      if (!options.yes) await confirm(`Destroy stack "${stack.name}"?`);
      await exclusively(stack, () => destroy(stack, options));
    });
}
