import { type ChildProcess, spawn } from "node:child_process";
import { hash } from "node:crypto";
import { once } from "node:events";
import { closeSync, mkdirSync, openSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { retry } from "../base/wait.ts";
import { OWNER_VARIABLE, PID_FILE, readOrEmpty, runningPid, terminate } from "./processes.ts";

const START_TIMEOUT_MS = 300_000;
/** RabbitMQ follows the cause of a failed boot with some forty lines of crash report. */
const LOG_TAIL_LINES = 60;
const LOG_FILE = "server.log";
const CONFIG_HASH_FILE = "server.stamp";

/** One server process, and the folder that holds its configuration, data and log. */
export interface Server {
  name: string;
  dir: string;
  command: [string, ...string[]];
  env: Record<string, string>;
  /** Written before each start, readable by their owner only. */
  files: Record<string, string>;
  /** Runs after the files are written and before the process starts. */
  prepare?: () => Promise<void> | void;
  /** Throws until the server is ready for clients. */
  probe: () => Promise<unknown>;
}

/** Whether the server is running and was started with this configuration. */
export function isCurrent(server: Server): boolean {
  return runningPid(server.dir) !== undefined && readOrEmpty(join(server.dir, CONFIG_HASH_FILE)) === configHash(server);
}

/** Starts or restarts the server unless `isCurrent`, and waits until it is ready. The process is detached. */
export async function start(server: Server): Promise<void> {
  try {
    let ended = (): boolean => runningPid(server.dir) === undefined;
    if (!isCurrent(server)) {
      await stop(server);
      const child = await launch(server);
      ended = () => child.exitCode !== null || child.signalCode !== null;
    }
    await retry(server.probe, { timeoutMs: START_TIMEOUT_MS, isFatal: ended });
  } catch (cause) {
    const log = join(server.dir, LOG_FILE);
    const tail = readOrEmpty(log).trimEnd().split("\n").slice(-LOG_TAIL_LINES).join("\n");
    throw new Error(`${server.name} did not start (${(cause as Error).message}). The end of ${log}:\n${tail}`, {
      cause,
    });
  }
}

/** Starts the servers concurrently, because cluster nodes wait for each other. Rejects at the first failure. */
export async function startAll(servers: Server[]): Promise<void> {
  await Promise.all(servers.map(start));
}

/** Stops the server and keeps its data. */
export async function stop({ dir }: Pick<Server, "dir">, signal?: NodeJS.Signals): Promise<void> {
  await terminate(() => [runningPid(dir) ?? []].flat(), signal);
}

/** Runs a command in the server's folder and environment, with its output in the server's log. */
export function spawnIn({ dir, env }: Server, [program, ...args]: Server["command"]): ChildProcess {
  const log = openSync(join(dir, LOG_FILE), "a", 0o600);
  try {
    // The caller's environment is not inherited: it holds Pulumi's passphrase, and may hold RABBITMQ_* settings.
    const own = { HOME: dir, LANG: "C.UTF-8", ...env, [OWNER_VARIABLE]: dir };
    return spawn(program, args, { cwd: dir, env: own, detached: true, stdio: ["ignore", log, log] });
  } finally {
    closeSync(log);
  }
}

async function launch(server: Server): Promise<ChildProcess> {
  mkdirSync(server.dir, { recursive: true, mode: 0o700 });
  for (const [name, text] of Object.entries({ ...server.files, [CONFIG_HASH_FILE]: configHash(server) })) {
    writeFileSync(join(server.dir, name), text, { mode: 0o600 });
  }
  await server.prepare?.();
  const child = spawnIn(server, server.command);
  writeFileSync(join(server.dir, PID_FILE), String(child.pid));
  await once(child, "spawn");
  child.unref();
  return child;
}

function configHash({ command, env, files }: Server): string {
  return hash("sha256", JSON.stringify([command, env, files]));
}
