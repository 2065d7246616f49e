import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import { afterAll, expect, test } from "vitest";
import { drill } from "../../../../operations/drill/index.ts";
import { packagePath } from "../../../../infra/base/package.ts";

const cwd = mkdtempSync(join(tmpdir(), "oncemq-drill-"));
afterAll(() => rmSync(cwd, { recursive: true }));

test.concurrent.each([
  ["--seed 1.5", "Expected a whole number from 0"],
  ["--only flood", "Allowed choices are kill-consumer"],
  ["--seed 1", "There is no Pulumi.yaml"],
])("drill %s exits 2, which no script mistakes for a broken promise", async (args, message) => {
  const command = [packagePath("cli/oncemq.js"), "drill", ...args.split(" ")];
  const { exitCode, stderr } = await execa(process.execPath, command, { cwd, reject: false });
  expect({ exitCode, stderr }).toEqual({ exitCode: 2, stderr: expect.stringContaining(message) });
});

test.each(["kubernetes", "existing"])("a stack whose target is %s is refused", async (target) => {
  const refused = drill({ name: "production", target } as any, {} as any, new AbortController());
  await expect(refused).rejects.toThrow(`runs on a local stack only. "production" is ${target}.`);
});
