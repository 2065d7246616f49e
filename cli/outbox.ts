import { type Command, InvalidArgumentError, Option } from "commander";
import type { OutboxLocation } from "../operations/outbox/locations.ts";
import { confirm } from "./confirm.ts";
import { openStack, stackOption } from "./stack-option.ts";
import { wholeNumber } from "./whole-number.ts";

type Commands = typeof import("../operations/outbox/commands.ts");
type Filter = Parameters<Commands["retry"]>[1];

interface Options {
  stack: string;
  app?: string;
  url?: string;
  row?: number[];
  id?: string[];
  exchange?: string;
  failed?: boolean;
  limit: number;
  format: "text" | "json";
  yes?: boolean;
}

function rowNumber(text: string): number {
  if (!/^\d{1,15}$/.test(text)) throw new InvalidArgumentError('Expected a row\'s number, as "outbox list" prints it.');
  return Number(text);
}

async function locate(options: Options): Promise<OutboxLocation[]> {
  const { chooseOutboxes, outboxAt } = await import("../operations/outbox/locations.ts");
  if (options.url !== undefined) return [outboxAt(options.url)];
  return chooseOutboxes(await (await openStack(options)).reach(), options.app);
}

export function register(program: Command): void {
  const outbox = program.command("outbox").description("list, retry or drop the messages that wait in an outbox");
  const url = new Option("--url <url>", "a mysql:// or postgres:// database, in place of the stack's")
    .env("ONCEMQ_OUTBOX_URL")
    .conflicts("app");
  const add = (
    name: string,
    description: string,
    run: (commands: Commands, locations: OutboxLocation[], filter: Filter, options: Options) => Promise<string>,
  ): Command =>
    outbox
      .command(name)
      .description(description)
      .addOption(stackOption)
      .option("--app <name>", "only this app's outbox")
      .addOption(url)
      .option("--row <number>", "this row; may be repeated", (row, rows: number[] = []) => [...rows, rowNumber(row)])
      .option("--id <id>", "with this message id; may be repeated", (id, ids: string[] = []) => [...ids, id])
      .option("--exchange <name>", "for this exchange")
      .option("--failed", "only rows that cannot be sent until someone fixes the cause")
      .action(async (options: Options) => {
        const { row: rows, id: messageIds, exchange, failed } = options;
        const commands = await import("../operations/outbox/commands.ts");
        console.log(await run(commands, await locate(options), { rows, messageIds, exchange, failed }, options));
      });

  add("list", "print the backlog, and its oldest rows with their errors", ({ list }, ...rest) => list(...rest))
    .option("--limit <count>", "how many rows of each outbox", wholeNumber, 50)
    .addOption(new Option("--format <format>", "json has the bodies too").choices(["text", "json"]).default("text"));
  add("retry", "try refused rows again now", ({ retry }, locations, filter) => retry(locations, filter));
  add("drop", "delete the matching rows, after confirmation", ({ drop }, locations, filter, { yes }) =>
    drop(locations, filter, yes ? undefined : confirm),
  ).option("-y, --yes", "do not ask");
}
