import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import type { Stack } from "../stack/stack.ts";
import { progress } from "../support/terminal.ts";

interface Resource {
  urn: string;
  type: string;
  outputs?: { name?: unknown; vhost?: unknown };
}

/** The addresses, in the stack's state, of its root and of those of these queues that it holds. */
export async function urnsOf(
  stack: Stack,
  vhost: string,
  names: string[],
): Promise<Record<"root" | "queues", string[]>> {
  const state = JSON.parse(await stack.pulumi(["stack", "export"])) as { deployment?: { resources?: Resource[] } };
  const urns = (wanted: (resource: Resource) => boolean): string[] =>
    (state.deployment?.resources ?? []).filter(wanted).map(({ urn }) => urn);
  return {
    root: urns(({ type }) => type === "pulumi:pulumi:Stack"),
    queues: urns(
      ({ type, outputs }) =>
        type === "rabbitmq:index/queue:Queue" && outputs?.vhost === vhost && names.includes(outputs.name as string),
    ),
  };
}

/** How a self-managed backend, and how Pulumi Cloud, says that another command has the stack. */
const LOCKED = /stack is currently locked|update is currently in progress/;
const HOLDER = /created by \S*@(\S+) \(pid (\d+)\)/g;

/** Reads these resources into the state. That takes the backend's lock, so it waits for an update on any machine. */
export async function refresh(stack: Stack, urns: string[], timeoutMs: number): Promise<void> {
  const targets = urns.flatMap((urn) => ["--target", urn]);
  const deadline = performance.now() + timeoutMs;
  for (let waited = false; ; waited = true) {
    try {
      await stack.pulumi(["refresh", "--yes", "--skip-preview", "--suppress-outputs", ...targets]);
      return;
    } catch (cause) {
      const { message } = cause as Error;
      if (!LOCKED.test(message)) throw cause;
      const holders = [...message.matchAll(HOLDER)];
      // Only on this machine can we tell that a lock's holder was killed.
      if (holders.length > 0 && holders.every(([, host, pid]) => host === hostname() && hasEnded(Number(pid)))) {
        await stack.pulumi(["cancel", "--yes"]);
        continue;
      }
      if (performance.now() > deadline) {
        throw new Error(`Another Pulumi command is changing stack "${stack.name}".\n${message}`, { cause });
      }
      if (!waited) progress(`Waiting for another Pulumi command on stack "${stack.name}"`);
      await sleep(2000);
    }
  }
}

function hasEnded(pid: number): boolean {
  try {
    return !process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "ESRCH";
  }
}
