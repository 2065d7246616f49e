import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { freePorts } from "../../../../../infra/targets/local/ports.ts";

test("a port that one stack has chosen is not given to the next, though nothing listens on it yet", async () => {
  const cache = mkdtempSync(join(tmpdir(), "oncemq-ports-"));
  vi.stubEnv("ONCEMQ_CACHE", cache);
  // Chosen at random alone, about 13 of these would meet.
  const ports = [...(await freePorts(500)), ...(await freePorts(500))];
  onTestFinished(() => (vi.unstubAllEnvs(), rmSync(cache, { recursive: true })));
  expect(new Set(ports).size).toBe(1000);
});
