import type { Command } from "commander";
import { openStack, stackOption } from "./stack-option.ts";

export function register(program: Command): void {
  program
    .command("down")
    .description("stop a local stack's servers and keep their data")
    .addOption(stackOption)
    .action(async (options: { stack: string }) => {
      const { exclusively } = await import("../operations/stack/lock.ts");
      const { down } = await import("../operations/stack/lifecycle.ts");
      const stack = await openStack(options);
      if (stack.target !== "local") throw new Error(`Stack "${stack.name}" has no servers on this machine.`);
      await exclusively(stack, () => down(stack.name));
      console.log('The servers are stopped. "oncemq up" brings them back with their data.');
    });
}
