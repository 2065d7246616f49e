import type { Command } from "commander";
import { confirm } from "./confirm.ts";
import { openStack, stackOption } from "./stack-option.ts";

export function register(program: Command): void {
  program
    .command("rotate")
    .summary("give an app new credentials while its old ones still work")
    .description(
      "Adds new RabbitMQ, MySQL and Redis users for the app: it records them in the stack's settings file, and runs " +
        "`up`. Restart the app with the new `oncemq env`, and then run this with --finish. If it is interrupted, run it again.",
    )
    .argument("<app>")
    .addOption(stackOption)
    .option("--finish", "show who still uses the old credentials, and end them")
    .option("-y, --yes", "with --finish, do not ask before disconnecting those clients")
    .action(async (app: string, options: { stack: string; finish?: boolean; yes?: boolean }) => {
      const { finishRotation, startRotation } = await import("../operations/rotate/index.ts");
      const stack = await openStack(options);
      const ask = options.yes ? () => Promise.resolve() : confirm;
      console.log(await (options.finish ? finishRotation(stack, app, ask) : startRotation(stack, app)));
    });
}
