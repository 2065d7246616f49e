import { hash } from "node:crypto";
import { appendFile, rm, stat } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { StartCounter } from "../core/guard.ts";

/** Counts a key's starts as the bytes of a temporary file, for a consumer that has no database. */
export function fileStartCounter(consumer: string): StartCounter {
  const path = (key: string): string => join(tmpdir(), `oncemq-starts-${hash("sha256", `${consumer}:${key}`)}`);
  return {
    count: (key) => appendFile(path(key), ".").then(async () => (await stat(path(key))).size),
    forget: (key) => rm(path(key), { force: true }),
  };
}
