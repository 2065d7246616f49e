import { execa } from "execa";
import { expect, test } from "vitest";

test("each library's tx is fully typed", async () => {
  const tsc = execa({ preferLocal: true, cwd: import.meta.dirname, reject: false });
  const { stdout, exitCode } = await tsc`tsc --project types`;
  expect([stdout, exitCode]).toEqual(["", 0]);
});
