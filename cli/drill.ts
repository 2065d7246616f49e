import { randomInt } from "node:crypto";
import { type Command, InvalidArgumentError, Option } from "commander";
import { type DrillOptions, FAULT_KINDS, GUARDS, WORKLOADS } from "../operations/drill/options.ts";
import { progress } from "../operations/support/terminal.ts";
import { openStack, stackOption } from "./stack-option.ts";

type Flags = Omit<DrillOptions, "seed" | "serial"> & Partial<DrillOptions> & { format: string; stack: string };

const whole = (least: number, most: number) => (text: string) => {
  if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
  throw new InvalidArgumentError(`Expected a whole number from ${least} to ${most}.`);
};

export function register(program: Command): void {
  program
    .command("drill")
    .summary("kill servers and clients under load, and audit the result")
    .description(
      "Runs a workload in a temporary vhost and database of a local stack, while it kills, freezes and cuts off the clients and the stack's own servers. Exits 0 when every promise held, 1 when one was broken, and 2 when the drill could not finish.",
    )
    .option("--seed <number>", "chooses the faults and the transfers (default: a random one)", whole(0, 2 ** 53 - 1))
    .addOption(new Option("--guard <guard>", "the consumers' guard").choices(GUARDS).default("layered"))
    .addOption(
      new Option("--workload <name>", "publishers and consumers, or a chain of three services")
        .choices(WORKLOADS)
        .default("ledger"),
    )
    .option("--no-outbox", "the chain publishes without its outboxes, which should fail the audit")
    .option("--no-order", "the chain applies updates in any order, which should fail the audit")
    .option("--messages <count>", "publish at least this many transfers", whole(1, 2_000_000), 30_000)
    .option("--faults <count>", "how many faults, one every five seconds (default: two of each kind)", whole(1, 1000))
    .addOption(new Option("--only <kinds...>", "only these kinds of fault").choices(FAULT_KINDS))
    .option("--serial", "run one fault at a time, to measure each one's recovery")
    .addOption(new Option("--format <format>", "what to print").choices(["text", "json"]).default("text"))
    .addOption(stackOption)
    .exitOverride(({ exitCode }) => process.exit(exitCode && 2))
    .action((flags: Flags) =>
      act(flags).catch((error: Error) => {
        throw Object.assign(error, { exitCode: 2 });
      }),
    );
}

async function act(flags: Flags): Promise<void> {
  const { seed = randomInt(1_000_000), serial = false } = flags;
  const { drill } = await import("../operations/drill/index.ts");
  const { reportText } = await import("../operations/drill/report.ts");
  const stack = await openStack(flags);

  const abort = new AbortController();
  for (const name of ["SIGINT", "SIGTERM"]) {
    process.once(name, () => {
      progress("Bringing the servers back and removing the scratch objects");
      abort.abort(new Error("The drill was interrupted."));
    });
  }
  const report = await drill(stack, { ...flags, seed, serial }, abort);
  console.log(flags.format === "json" ? JSON.stringify(report, null, 2) : reportText(report));
  if (!report.passed) process.exitCode = 1;
}
