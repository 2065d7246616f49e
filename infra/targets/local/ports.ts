import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, statSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { cacheDir } from "../../supervisor/tools.ts";

export const LOOPBACK = "127.0.0.1";
const RESERVED_MS = 3_600_000;

/**
 * Distinct ports on which nothing listens. They lie below Linux's ephemeral range, so that no outgoing connection
 * takes one while its server is stopped.
 */
export async function freePorts(count: number, except: number[] = []): Promise<number[]> {
  const ports = new Set<number>();
  while (ports.size < count) {
    const port = randomInt(14_000, 32_768);
    if (!except.includes(port) && (await isFree(port)) && reserve(port)) ports.add(port);
  }
  return [...ports];
}

/** Another stack's port looks free while its server starts or restarts, so each choice is recorded for a while. */
function reserve(port: number): boolean {
  const dir = join(cacheDir(), "ports");
  const file = join(dir, String(port));
  if (Date.now() - (statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0) < RESERVED_MS) return false;
  mkdirSync(dir, { recursive: true });
  writeFileSync(file, "\n");
  return true;
}

async function isFree(port: number): Promise<boolean> {
  const server = createServer().listen(port, LOOPBACK);
  try {
    await once(server, "listening");
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "EADDRINUSE") return false;
    throw error;
  }
  await once(server.close(), "close");
  return true;
}
