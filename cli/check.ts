import { type Command, Option } from "commander";
import type { CheckOptions } from "../operations/commands/check.ts";
import { sourceCommand } from "./source-argument.ts";

export function register(program: Command): void {
  sourceCommand(program, "check", "a topology module, a definitions file")
    .summary("find declarations that lose messages or do not deduplicate")
    .description("Runs the rules. Exits 0 with no error, 1 with one, and 2 when the input cannot be read.")
    .addOption(new Option("--format <format>", "what to print").choices(["text", "json", "sarif"]).default("text"))
    .option("--rules <file>", "severities, waivers and custom rules: JSON, YAML, a module, or Pulumi.STACK.yaml")
    .option("--broker-version <version>", "check against this RabbitMQ version, in place of the input's")
    .addOption(new Option("--plugin <plugin>", "the deduplication plugin").choices(["bundled", "community", "none"]))
    .addOption(new Option("--store <store>", "the metadata store").choices(["khepri", "mnesia"]))
    .option("--nodes <count>", "the number of broker nodes", Number)
    .action(async (input: string | undefined, options: CheckOptions) => {
      const { report, failed } = await (await import("../operations/commands/check.ts")).checkSource(input, options);
      console.log(report);
      if (failed) process.exitCode = 1;
    });
}
