import { readdirSync, readFileSync } from "node:fs";
import { join, sep } from "node:path";
import { retry } from "../base/wait.ts";

/**
 * Every process that we start has its server's folder in this variable, and its children inherit it. Process ids
 * are reused after a crash or a reboot, so a process is signalled only after this variable was read from it.
 */
export const OWNER_VARIABLE = "ONCEMQ_SERVER";
export const PID_FILE = "server.pid";

/** The process id of the server that runs in this folder, if one does. */
export function runningPid(dir: string): number | undefined {
  const pid = Number(readOrEmpty(join(dir, PID_FILE)));
  return pid > 0 && ownerOf(pid) === dir ? pid : undefined;
}

/** Every process of the servers in or below this folder, helpers such as epmd included. */
export function processesUnder(dir: string): number[] {
  const pids = readdirSync("/proc").map(Number).filter(Number.isInteger);
  return pids.filter((pid) => `${ownerOf(pid)}${sep}`.startsWith(dir + sep));
}

/** Signals the processes that `find` returns and waits for them to exit. Sends SIGKILL if they take too long. */
export async function terminate(find: () => number[], first: NodeJS.Signals = "SIGTERM"): Promise<void> {
  const gone = (): void => {
    if (find().length > 0) throw new Error(`Process ${find().join(", ")} does not end.`);
  };
  // A process stopped by SIGSTOP handles other signals only after SIGCONT.
  for (const name of [first, "SIGCONT"] as const) for (const pid of find()) signal(pid, name);
  await retry(gone, { timeoutMs: 45_000, intervalMs: 50 }).catch(async () => {
    for (const pid of find()) signal(pid, "SIGKILL");
    await retry(gone, { timeoutMs: 30_000, intervalMs: 50 });
  });
}

export function signal(pid: number, name: NodeJS.Signals): void {
  try {
    process.kill(pid, name);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ESRCH") throw error;
  }
}

/** The file's text, or "" when it is missing or unreadable, as another user's entry in /proc is. */
export function readOrEmpty(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return "";
  }
}

function ownerOf(pid: number): string | undefined {
  const variables = readOrEmpty(`/proc/${pid}/environ`).split("\0");
  return variables.find((variable) => variable.startsWith(`${OWNER_VARIABLE}=`))?.slice(OWNER_VARIABLE.length + 1);
}
