import type { Command } from "commander";
import { openStack, stackOption } from "./stack-option.ts";
import { wholeNumber } from "./whole-number.ts";

export function register(program: Command): void {
  program
    .command("migrate")
    .summary("change a queue's arguments or type without losing a message")
    .description(
      "Makes each queue as the topology now declares it, while publishers and consumers keep running, and then runs " +
        "`up`. Messages may be reordered or doubled, and publishers to the default exchange are not covered. " +
        "If it is interrupted, run it again.",
    )
    .argument("<queue...>")
    .addOption(stackOption)
    .option("--dry-run", "print the steps, and change nothing")
    .option("--timeout <seconds>", "how long to wait without progress before giving up", wholeNumber, 120)
    .action(async (queues: string[], options: { stack: string; dryRun?: boolean; timeout: number }) => {
      const { migrate } = await import("../operations/migrate/index.ts");
      const settings = { dryRun: options.dryRun, timeoutMs: options.timeout * 1000 };
      console.log(await migrate(await openStack(options), queues, settings));
    });
}
