import type { Command } from "commander";
import { openStack, stackOption } from "./stack-option.ts";

export function register(program: Command): void {
  program
    .command("status")
    .summary("show the servers, the queues and drift from the topology")
    .description(
      "Shows the addresses, the Redis primary, each queue's depth, consumers and parked messages, and drift. Exits 1 when a server or a queue is down.",
    )
    .addOption(stackOption)
    .action(async (options: { stack: string }) => {
      const { text, healthy } = await (
        await import("../operations/commands/status.ts")
      ).status(await openStack(options));
      console.log(text);
      if (!healthy) process.exitCode = 1;
    });
}
