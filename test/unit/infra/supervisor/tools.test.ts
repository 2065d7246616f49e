import { chmodSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { installEngine, installTools } from "../../../../infra/supervisor/tools.ts";
import { folder } from "../../policies/files.ts";

const { dir, write } = folder();
afterEach(() => void vi.restoreAllMocks().unstubAllEnvs());

test("on macOS the engine is installed alone, once, and the servers are refused", async () => {
  const micromamba = write("micromamba", '#!/bin/sh\nshift 7\nmkdir -p "$1" && echo "$2$3" >>"$1/../installed"\n');
  chmodSync(micromamba, 0o755);
  vi.stubEnv("MAMBA_EXE", micromamba).stubEnv("ONCEMQ_CACHE", dir);
  vi.spyOn(process, "platform", "get").mockReturnValue("darwin");

  expect(await installEngine()).toMatch(/engine-\w+\/bin\/pulumi$/);
  await installEngine();
  expect(readFileSync(join(dir, "installed"), "utf8")).toMatch(/^pulumi-core=[\d.]+\n$/);
  await expect(installTools()).rejects.toThrow("Linux only");
});
