import type { Command } from "commander";

/** Adds a command that reads broker objects. Wrong usage exits 2 like unreadable input, since 1 means findings. */
export function sourceCommand(program: Command, name: string, inputs: string): Command {
  return program
    .command(name)
    .argument("[input]", `${inputs}, "-" for standard input, or a management URL`)
    .option("--live", "read the broker in RABBITMQ_MANAGEMENT_URL, which keeps its password off the command line")
    .option("--vhost <name>", "read only this vhost; for a one-vhost export, the vhost's name")
    .option("--cluster <name>", "read only the Topology Operator's resources for this cluster")
    .exitOverride(({ exitCode }) => process.exit(exitCode && 2));
}
