import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir } from "node:fs/promises";
import { connect } from "node:net";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { json } from "node:stream/consumers";
import { moduleArguments } from "../../../base/package.ts";
import { retry } from "../../../base/wait.ts";
import type { Forward } from "../../../base/target.ts";
import type { ClusterChoice, Reply, Request } from "./plan.ts";

/**
 * Makes sure that the stack's ports are forwarded, and returns the id of the process that does it. That process is
 * detached, because Pulumi deletes resources after the program has ended. It ends by itself once it is idle.
 */
export async function openForward(forward: Forward, choice: ClusterChoice): Promise<number> {
  const request: Request = { ...choice, forward, cwd: process.cwd(), env: process.env };
  const control = join(homedir(), ".cache", "oncemq", "forwards", `${forward.routes[0]?.port}.sock`);
  // Credentials go through the socket, so only this user may reach it.
  await mkdir(dirname(control), { recursive: true, mode: 0o700 });

  // Retried, because a forwarder that is starting or exiting may hold the ports.
  return retry(
    async () => {
      const reply = await sendRequest(control, request).catch(() => start(control, request));
      if (reply.state === "open") return reply.pid;
      throw new Error(reply.state === "failed" ? reply.reason : "An outdated port-forward did not exit.");
    },
    { timeoutMs: 8000, intervalMs: 500 },
  );
}

async function sendRequest(control: string, request: Request): Promise<Reply> {
  return (await json(connect(control).end(JSON.stringify(request)))) as Reply;
}

async function start(control: string, request: Request): Promise<Reply> {
  const child = spawn(process.execPath, [...moduleArguments("infra/targets/kubernetes/forward/main"), control], {
    detached: true,
    stdio: ["ignore", "ignore", "ignore", "ipc"],
  });
  try {
    child.send(request);
    const died = once(child, "disconnect").then(() => {
      throw new Error("The port-forward's process ended as it started.");
    });
    const [reply] = (await Promise.race([once(child, "message"), died])) as [Reply];
    return reply;
  } finally {
    if (child.connected) child.disconnect();
    child.unref();
  }
}
