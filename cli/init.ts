import type { Command } from "commander";

export function register(program: Command): void {
  program
    .command("init")
    .summary("start a project in this folder")
    .description(
      "Writes a Pulumi project with local and staging settings, a topology, a publisher and a consumer. A file that is already there is kept.",
    )
    .action(async () => {
      console.log((await (await import("../operations/commands/init.ts")).init()).join("\n"));
      console.log("\nNext: npx oncemq up");
    });
}
