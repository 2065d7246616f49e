import { randomInt } from "node:crypto";
import { type Command, InvalidArgumentError, Option } from "commander";
import { type DrillOptions, FAULT_KINDS, type FaultKind, GUARDS } from "../operations/drill/options.ts";
import { progress } from "../operations/support/terminal.ts";
import { openStack, stackOption } from "./stack-option.ts";

type Flags = Pick<DrillOptions, "guard" | "messages"> &
  Partial<Pick<DrillOptions, "seed" | "faults" | "serial">> & { only?: FaultKind[]; format: string; stack: string };

const whole = (least: number, most: number) => (text: string) => {
  if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
  throw new InvalidArgumentError(`Expected a whole number from ${least} to ${most}.`);
};

export function register(program: Command): void {
  program
    .command("drill")
    .summary("kill servers and clients under load, and audit the ledger")
    .description(
      "Runs a ledger workload on scratch objects of a local stack while it kills, freezes and cuts off its parts, the stack's own servers among them. Exits 0 when every promise held, 1 when one was broken, and 2 when the drill could not be carried through.",
    )
    .option("--seed <number>", "chooses the faults and the transfers (default: a random one)", whole(0, 2 ** 53 - 1))
    .addOption(new Option("--guard <guard>", "the consumers' guard").choices(GUARDS).default("layered"))
    .option("--messages <count>", "publish at least this many transfers", whole(1, 2_000_000), 30_000)
    .option("--faults <count>", "how many faults, one every five seconds (default: two of each kind)", whole(1, 1000))
    .addOption(new Option("--only <kinds...>", "only these kinds of fault").choices(FAULT_KINDS))
    .option("--serial", "let no faults overlap, so that each recovery time is one fault's")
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
  const kinds = FAULT_KINDS.filter((kind) => flags.only?.includes(kind) ?? true);
  const { seed = randomInt(1_000_000), faults = 2 * kinds.length, serial = false, guard, messages } = flags;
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
  const report = await drill(stack, { seed, guard, messages, faults, kinds, serial }, abort);
  console.log(flags.format === "json" ? JSON.stringify(report, null, 2) : reportText(report));
  if (!report.passed) process.exitCode = 1;
}
