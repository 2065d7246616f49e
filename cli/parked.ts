import { type Command, InvalidArgumentError, Option } from "commander";
import type { StackOutputs } from "../infra/base/outputs.ts";
import type { Filter } from "../operations/parked/entry.ts";
import { parseDuration } from "../topology/duration.ts";
import { confirm } from "./confirm.ts";
import { openStack, stackOption } from "./stack-option.ts";
import { wholeNumber } from "./whole-number.ts";

type Options = Filter & { stack: string; format: "text" | "json"; yes?: boolean };
type Commands = typeof import("../operations/parked/commands.ts");

export function register(program: Command): void {
  const parked = program
    .command("parked")
    .summary("list, show, replay or purge parked messages")
    .description("Works on the messages that a queue has parked, or on those in oncemq.unroutable.");
  const format = new Option("--format <format>", "how to print").choices(["text", "json"]).default("text");
  const add = (
    usage: string,
    description: string,
    run: (commands: Commands, outputs: StackOutputs, queue: string, options: Options) => Promise<string>,
  ): Command =>
    withFilters(parked.command(usage).description(description).addOption(stackOption)).action(
      async (queue: string, options: Options) => {
        const commands = await import("../operations/parked/commands.ts");
        console.log(await run(commands, await (await openStack(options)).reach(), queue, options));
      },
    );

  add(
    "list [queue]",
    "print one line for each, of one queue or of all; removes nothing",
    ({ list }, outputs, queue, options) => list(outputs, queue, options, options.format),
  ).addOption(format);
  add("show <queue>", "print their headers and bodies; removes nothing", ({ show }, outputs, queue, options) =>
    show(outputs, queue, options, options.format),
  ).addOption(format);
  add("replay <queue>", "send them back to the queue, with a fresh set of attempts", ({ replay }, ...rest) =>
    replay(...rest),
  );
  add("purge <queue>", "delete the messages, after confirmation", ({ purge }, outputs, queue, options) =>
    purge(outputs, queue, options, options.yes ? undefined : confirm),
  ).option("-y, --yes", "do not ask");
}

function withFilters(command: Command): Command {
  return command
    .option("--id <id>", "with this message id; may be repeated", (id, ids: string[] = []) => [...ids, id])
    .option("--reason <reason>", "parked for this reason, such as handler-error or rejected", notEmpty)
    .option("--error <text>", "whose error contains this text", notEmpty)
    .option("--routing-key <key>", "first published with this routing key")
    .option("--body <text>", "whose body contains this text", notEmpty)
    .option("--since <time>", "parked at or after this time: ISO 8601 with a zone, or an age such as 2h", time)
    .option("--before <time>", "parked before this time", time)
    .option("--limit <count>", "at most this many from each queue, oldest first", wholeNumber);
}

/** An unset shell variable would otherwise select every message. */
function notEmpty(text: string): string {
  if (text === "") throw new InvalidArgumentError("It must not be empty.");
  return text;
}

function time(text: string): Date {
  const absolute = /^\d{4}-\d\d-\d\d(T[\d:.]+(Z|[+-]\d\d:\d\d))?$/.test(text);
  const date = new Date(absolute ? text : Date.now() - parseDuration(text));
  if (Number.isNaN(date.getTime())) throw new InvalidArgumentError("Expected a time such as 2030-01-31T08:00Z, or 2h.");
  return date;
}
