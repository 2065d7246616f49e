import type { Command } from "commander";
import { openStack, stackOption } from "./stack-option.ts";

export function register(program: Command): void {
  program
    .command("env")
    .summary("print addresses and credentials for node --env-file")
    .description("Prints NAME=value lines, which the kit's connect() reads. They hold passwords.")
    .addOption(stackOption)
    .option("--app <name>", "an app of the topology (default: the administrator)")
    .action(async (options: { stack: string; app?: string }) => {
      const { environment, apps } = await (await openStack(options)).outputs();
      const variables = options.app === undefined ? environment : new Map(Object.entries(apps)).get(options.app);
      if (!variables)
        throw new Error(`The topology has no app "${options.app}". It has: ${Object.keys(apps).join(", ") || "none"}.`);
      for (const [name, value] of Object.entries(variables)) console.log(`${name}=${value}`);
    });
}
