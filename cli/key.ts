import { type Command, Option } from "commander";
import { confirm } from "./confirm.ts";
import { openStack, stackOption } from "./stack-option.ts";

interface Options {
  stack: string;
  consumer?: string;
  table: string;
}

export function register(program: Command): void {
  const key = program.command("key").description("show or forget what Redis and the inbox know about a key");
  const add = (name: string, description: string): Command =>
    key
      .command(name)
      .description(description)
      .argument("<queue>")
      .argument("<key...>", "the message id, or what the consumer's `key` returns; several words for an array")
      .addOption(stackOption)
      .option("--consumer <name>", "the consumer's `name`, when it sets one (default: VHOST/QUEUE)")
      .option("--table <name>", "the inbox table", "oncemq_inbox");

  add("show", "say whether a message with this key is skipped or parked, and why")
    .addOption(new Option("--format <format>", "how to print").choices(["text", "json"]).default("text"))
    .action(async (queue: string, parts: string[], options: Options & { format: "text" | "json" }) => {
      const { showKey } = await import("../operations/commands/key.ts");
      const outputs = await (await openStack(options)).reach();
      console.log(await showKey(outputs, { queue, parts, ...options }, options.format));
    });
  add("forget", "delete the key's records after confirmation, so that its next message takes effect again")
    .option("-y, --yes", "do not ask")
    .action(async (queue: string, parts: string[], options: Options & { yes?: boolean }) => {
      const { forgetKey } = await import("../operations/commands/key.ts");
      const outputs = await (await openStack(options)).reach();
      console.log(await forgetKey(outputs, { queue, parts, ...options }, options.yes ? undefined : confirm));
    });
}
