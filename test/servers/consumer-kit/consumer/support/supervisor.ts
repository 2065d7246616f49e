import { expect } from "vitest";
import { runScript } from "../../support/processes.ts";
import type { Behaviour } from "./service.ts";

export const service = (env: Record<string, string>, behaviour: Behaviour) =>
  runScript(new URL("service.ts", import.meta.url), env, JSON.stringify(behaviour));

/** Restarts the service whenever it dies, until `done`. Then it stops the service, and returns the number of deaths. */
export async function supervise(env: Record<string, string>, behaviour: Behaviour, done: () => Promise<boolean>) {
  for (let deaths = 0; deaths < 40; deaths++) {
    const { child, lines, ended } = service(env, behaviour);
    let died = false;
    void ended.then(() => (died = true));
    await expect.poll(async () => died || (lines.includes("ready") && (await done()))).toBe(true);
    child.kill("SIGTERM");
    if ((await ended) === 0) return deaths;
  }
  throw new Error("The service is still dying");
}
