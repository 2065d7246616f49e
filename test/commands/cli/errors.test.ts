import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import { describe, expect, it, type TestContext } from "vitest";
import { packagePath } from "../../../infra/base/package.ts";

function folder({ onTestFinished }: TestContext, files: Record<string, string> = {}) {
  const cwd = mkdtempSync(join(tmpdir(), "oncemq-cli-"));
  onTestFinished(() => rmSync(cwd, { recursive: true }));
  for (const [name, text] of Object.entries(files)) writeFileSync(join(cwd, name), text);
  // An empty cache, and no program on PATH.
  const env = { PATH: cwd, ONCEMQ_CACHE: join(cwd, "cache") };
  const options = { cwd, env, extendEnv: false, all: true, reject: false } as const;
  return (...args: string[]) => execa(process.execPath, [packagePath("cli/oncemq.js"), ...args], options);
}

const project = { "Pulumi.yaml": "name: shop\nruntime: nodejs\n" };
const staging = (text: string) => ({ ...project, "Pulumi.staging.yaml": text });

describe.concurrent("an error names its cause, without a stack trace", () => {
  it.for<[string, Record<string, string>, string[], RegExp]>([
    ["no micromamba", project, ["up"], /micromamba, which is not on PATH. Get it with\n.*install\.sh/],
    ["no project", {}, ["up"], /no Pulumi.yaml in .* "oncemq init" starts a project/],
    ["a mistyped stack", project, ["up", "--stack", "locl"], /Stack "locl" has no target/],
    ["a path as a stack", project, ["destroy", "--stack", "../x"], /is not a stack name/],
    ["broken settings", staging("config: [\n"), ["up", "-s", "staging"], /Pulumi.staging.yaml: .* line 2/],
    [
      "Kubernetes without the stock CLI, in a file with a byte-order mark and CRLF",
      staging("\uFEFFconfig:\r\n  oncemq:target: kubernetes\r\n"),
      ["up", "-s", "staging"],
      /needs the stock Pulumi CLI on PATH/,
    ],
    ["a mistyped command", {}, ["verfy"], /Did you mean verify/],
  ])("%s", async ([, files, args, message], context) => {
    const { exitCode, all } = await folder(context, files)(...args);
    expect(all).toMatch(message);
    expect(all).not.toMatch(/^\s+at /m);
    expect(exitCode).toBe(1);
  });
});
