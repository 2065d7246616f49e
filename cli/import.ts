import type { Command } from "commander";
import type { SourceOptions } from "../operations/inputs/source.ts";
import { sourceCommand } from "./source-argument.ts";

export function register(program: Command): void {
  sourceCommand(program, "import", "a definitions file")
    .summary("turn a definitions file or a live broker into a topology file")
    .description("Prints a topology file. What it cannot express is listed in the file, and on standard error.")
    .action(async (input: string | undefined, options: SourceOptions) => {
      const { source, omissions } = await (
        await import("../operations/commands/import.ts")
      ).importSource(input, options);
      process.stdout.write(source);
      if (omissions.length > 0) console.error(["Not expressed in the topology:", ...omissions].join("\n  "));
    });
}
