import type { Command } from "commander";
import { withSpinner } from "../operations/support/terminal.ts";
import { openStack, stackOption } from "./stack-option.ts";
import { printVerification } from "./verify.ts";

export function register(program: Command): void {
  program
    .command("up")
    .summary("start the servers, declare the topology and verify it")
    .description(
      "Runs the project's Pulumi program under the policy pack, then verifies the stack. It also brings back stopped servers, with their data.",
    )
    .addOption(stackOption)
    .option("--demo", "end with the payments demo (the default at a local stack's first up)")
    .option("--no-demo", "leave the demo out")
    .option("--refresh", "read the live objects first, and restore those that were deleted by hand")
    .option("--verbose", "print all of Pulumi's output, with a line for each resource")
    .action(async (options: { stack: string; demo?: boolean; refresh?: boolean; verbose?: boolean }) => {
      const { exclusively } = await import("../operations/stack/lock.ts");
      const { localServers, up } = await import("../operations/stack/lifecycle.ts");
      const { addresses } = await import("../operations/commands/status.ts");
      const stack = await openStack(options);
      const demo = options.demo ?? (stack.target === "local" && localServers(stack.name).length === 0);
      // Pulumi refreshes before it runs the program, which would open the port-forward.
      if (options.refresh && stack.target === "kubernetes" && (await stack.findOutputs())) await stack.reach();
      await exclusively(stack, () => up(stack, options));
      const outputs = await stack.reach();
      await printVerification(outputs);
      if (demo) console.log(await withSpinner((await import("../operations/demo/index.ts")).demo(outputs)));

      const flag = stack.name === "local" ? "" : ` --stack ${stack.name}`;
      console.log(`\n${addresses(outputs)}\n`);
      console.log(`Credentials:        npx oncemq env${flag} [--app NAME]`);
      if (stack.target === "local") console.log(`Stop, keep data:    npx oncemq down${flag}`);
      console.log(`Remove everything:  npx oncemq destroy${flag}`);
    });
}
