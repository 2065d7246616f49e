import { parseArgs } from "node:util";
import type { Command } from "commander";

export function register(program: Command): void {
  program
    .command("pulumi")
    .description("pass any command to the embedded Pulumi engine")
    .argument("[args...]")
    .helpOption(false)
    .allowUnknownOption()
    .passThroughOptions()
    .action(async (args: string[]) => {
      const { embedded, runPulumi } = await import("../operations/stack/engine.ts");
      const { stack } = parseArgs({ args, strict: false, options: { stack: { type: "string", short: "s" } } }).values;
      const engine = await embedded(typeof stack === "string" ? stack : "local");
      // So that `config set` and `preview` work before the first `up`.
      if (stack === undefined && args[0] !== "stack") await runPulumi(engine, ["stack", "select", "--create", "local"]);
      await runPulumi(engine, args, { show: true });
    });
}
