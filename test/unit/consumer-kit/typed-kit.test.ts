import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import ts from "typescript";
import { expect, it } from "vitest";
import { packagePath } from "../../../infra/base/package.ts";

const path = fileURLToPath(new URL("fixtures/service.ts", import.meta.url));
const source = readFileSync(path, "utf8");
const { config } = ts.readConfigFile(packagePath("tsconfig.json"), ts.sys.readFile);
const { options } = ts.parseJsonConfigFileContent(config, ts.sys, packagePath());
const host = ts.createCompilerHost(options);
// A directive accepts any error, so the compiler gets the file without them.
host.readFile = (name) => (name === path ? source.replaceAll("@ts-expect-error", "") : ts.sys.readFile(name));
const program = ts.createProgram([path], options, host);

it("compiles what an app may do, and refuses each marked line for its stated reason", () => {
  const file = program.getSourceFile(path)!;
  const found: Record<number, string> = {};
  for (const { start, messageText } of [
    ...program.getSyntacticDiagnostics(file),
    ...program.getSemanticDiagnostics(file),
  ]) {
    const line = file.getLineAndCharacterOfPosition(start!).line + 1;
    found[line] = (found[line] ?? "") + ts.flattenDiagnosticMessageText(messageText, " ");
  }
  const marked = source.split("\n").flatMap((text, index) => {
    const reason = /@ts-expect-error: (.+)$/.exec(text)?.[1];
    return reason ? [[index + 2, expect.stringContaining(reason)]] : [];
  });
  expect(marked.length).toBeGreaterThan(25);
  expect(found).toEqual(Object.fromEntries(marked));
});

it("reads the topology's types without Pulumi's", () => {
  const files = program.getSourceFiles().map(({ fileName }) => fileName);
  expect(files).toContain(packagePath("topology/define.ts"));
  expect(files.filter((name) => name.includes("@pulumi"))).toEqual([]);
});
