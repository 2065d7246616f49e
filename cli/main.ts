import { readFileSync } from "node:fs";
import { Command } from "commander";
import { packagePath } from "../infra/base/package.ts";
import * as check from "./check.ts";
import * as destroy from "./destroy.ts";
import * as down from "./down.ts";
import * as drill from "./drill.ts";
import * as env from "./env.ts";
import * as graph from "./graph.ts";
import * as importCommand from "./import.ts";
import * as init from "./init.ts";
import * as key from "./key.ts";
import * as migrate from "./migrate.ts";
import * as outbox from "./outbox.ts";
import * as parked from "./parked.ts";
import * as pulumi from "./pulumi.ts";
import * as render from "./render.ts";
import * as rotate from "./rotate.ts";
import * as status from "./status.ts";
import * as up from "./up.ts";
import * as verify from "./verify.ts";

const { version, description } = JSON.parse(readFileSync(packagePath("package.json"), "utf8")) as Record<
  "version" | "description",
  string
>;
const program = new Command("oncemq")
  .description(description)
  .version(version)
  .enablePositionalOptions()
  .showHelpAfterError("(add --help for usage)");

const commands = [
  init,
  up,
  verify,
  drill,
  status,
  env,
  rotate,
  migrate,
  parked,
  outbox,
  key,
  render,
  down,
  destroy,
  check,
  importCommand,
  graph,
  pulumi,
];
for (const command of commands) command.register(program);

// A reader such as `head` may leave early.
process.stdout.on("error", (error: NodeJS.ErrnoException) => {
  if (error.code !== "EPIPE") throw error;
});

program.parseAsync().catch((error: Error & { exitCode?: number }) => {
  console.error(process.env.ONCEMQ_DEBUG ? error : `oncemq: ${error.message}`);
  process.exitCode = error.exitCode ?? 1;
});
