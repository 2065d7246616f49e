import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { readRotation, writeRotation } from "../../../../operations/rotate/setting.ts";

function settings(text: string) {
  const dir = mkdtempSync(join(tmpdir(), "oncemq-"));
  onTestFinished(() => rmSync(dir, { recursive: true }));
  writeFileSync(join(dir, "Pulumi.local.yaml"), text);
  return join(dir, "Pulumi.local.yaml");
}

test.each([
  "# Ours\nencryptionsalt: v1:a\n",
  "# Ours\nconfig:\n",
  "\uFEFF# Ours\r\nconfig:\r\n  oncemq:target: local\r\n",
  "# Ours\nconfig:\n  oncemq:rotations: { other: { generation: 5 } }\n",
])("a rotation is recorded in %j, and the rest stays", (text) => {
  const file = settings(text);
  const other = readRotation(file, "other");
  expect(readRotation(file, "constructor")).toEqual({ generation: 1, keepPrevious: false });
  for (const keepPrevious of [true, false]) {
    writeRotation(file, "billing", { generation: 2, keepPrevious });
    expect(readRotation(file, "billing")).toEqual({ generation: 2, keepPrevious });
  }
  expect(readRotation(file, "other")).toEqual(other);
  expect(readFileSync(file, "utf8")).toContain("# Ours");
});

test("a damaged entry is refused by name", () => {
  const file = settings("config:\n  oncemq:rotations:\n    billing: { generation: two }\n");
  expect(() => readRotation(file, "billing")).toThrow("rotations.billing.generation");
});
