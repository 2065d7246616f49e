import { Option, type Command } from "commander";

export function register(program: Command): void {
  program
    .command("render")
    .summary("print a Kubernetes stack's manifests as YAML")
    .description(
      "Prints what the stack creates, for review. It needs no cluster, state or Pulumi, and shows no secret.",
    )
    .addOption(new Option("-s, --stack <name>", "a stack whose target is kubernetes").default("staging"))
    .action(async ({ stack }: { stack: string }) => {
      process.stdout.write(await (await import("../operations/commands/render.ts")).renderStack(stack));
    });
}
