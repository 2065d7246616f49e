import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { onTestFinished } from "vitest";
import { label } from "./stack.ts";
import type { Orders } from "./worker.ts";

/** Runs a TypeScript file in a process that does not outlive the test. */
export function runScript(file: URL, env: Record<string, string>, ...args: string[]) {
  const child = spawn(process.execPath, ["--import", "tsx", fileURLToPath(file), ...args], {
    env: { PATH: process.env.PATH, ...env },
    stdio: ["ignore", "pipe", "pipe"],
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  const lines: string[] = [];
  createInterface({ input: child.stdout }).on("line", (line) => lines.push(line));
  const errors: string[] = [];
  createInterface({ input: child.stderr }).on("line", (line) => (errors.push(line), console.error(line)));
  /** The exit code, or the signal that ended it. */
  const ended = once(child, "close").then(([code, signal]) => signal ?? code);
  return { child, lines, errors, ended };
}

export function worker(env: Record<string, string>, orders: Orders) {
  const { child, lines, ended } = runScript(new URL("worker.ts", import.meta.url), env, JSON.stringify(orders));
  return { child, ended, labels: () => lines.map((line) => label(JSON.parse(line))) };
}
