import { ESLint } from "eslint";
import { expect, it } from "vitest";
import { packagePath } from "../../infra/base/package.ts";

// The project's own configuration, without the rules that need type information.
const eslint = new ESLint({
  cwd: packagePath(),
  overrideConfig: { languageOptions: { parserOptions: { projectService: false } } },
  ruleFilter: ({ ruleId }) => ruleId.includes("imports"),
});

async function problems(filePath: string, code: string) {
  const [result] = await eslint.lintText(code, { filePath: packagePath(filePath) });
  return result!.messages.map(({ message }) => message);
}

it.for([
  ["topology/new.ts", 'import "../policies/check.ts";', "topology/ must not import policies/."],
  ["cli/new.ts", 'import "../test/support/project.ts";', "cli/ must not import test/."],
  ["consumer-kit/core/new.ts", 'import "@pulumi/pulumi";', "This folder must work without it."],
  [
    "consumer-kit/core/new.ts",
    'import type { A } from "../broker/probe.ts";',
    "consumer-kit/broker/, which is a later layer",
  ],
  [
    "consumer-kit/guards/new.ts",
    'export * from "../publisher/routes.ts";',
    "consumer-kit/publisher/, which is its neighbour",
  ],
  ["consumer-kit/adapters/new.ts", 'type A = import("../kit.ts").Kit;', "consumer-kit/, which is a later layer"],
  ["infra/base/new.ts", 'await import("../pulumi/secrets.ts");', "infra/pulumi/, which is a later layer"],
  [
    "infra/targets/local/new.ts",
    'import "../kubernetes/images.ts";',
    "infra/targets/kubernetes/, which is its neighbour",
  ],
  ["operations/support/new.ts", 'import "../stack/stack.ts";', "operations/stack/, which is a later layer"],
  ["operations/elsewhere/new.ts", "", "This file is in no layer."],
  [
    "topology/duration.ts",
    'import type { A } from "./compile.ts";',
    "Import cycle: topology/duration.ts -> topology/compile.ts -> ",
  ],
] as const)("the linter refuses in %s: %s", async ([file, code, message]) => {
  expect(await problems(file, code)).toEqual([expect.stringContaining(message)]);
});

it("the linter allows a layer its own files, earlier layers and earlier folders", async () => {
  const code = 'import "./ports.ts"; import "../../base/wait.ts"; import "../../../topology/names.ts";';
  expect(await problems("infra/targets/local/new.ts", code)).toEqual([]);
});
