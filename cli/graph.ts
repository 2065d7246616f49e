import type { Command } from "commander";
import type { SourceOptions } from "../operations/inputs/source.ts";
import { sourceCommand } from "./source-argument.ts";

export function register(program: Command): void {
  sourceCommand(program, "graph", "a topology module, a definitions file")
    .summary("draw a topology as Mermaid")
    .description("Prints a Mermaid flowchart of the exchanges, queues, bindings, dead-letter routes and apps.")
    .action(async (location: string | undefined, options: SourceOptions) => {
      const { input, topologies } = await (
        await import("../operations/inputs/read-source.ts")
      ).readSource(location, options);
      const { mermaid } = await import("../topology/mermaid.ts");
      const { Broker } = await import("../policies/broker.ts");
      process.stdout.write(mermaid(input.objects, new Broker(input), topologies));
    });
}
