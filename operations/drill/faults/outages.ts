/** Outages that need no root. Each ends by itself, so a drill that is killed leaves no server frozen, cut off or blocked. */
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import { retry } from "../../../infra/base/wait.ts";
import { runningPid } from "../../../infra/supervisor/processes.ts";
import type { Server } from "../../../infra/supervisor/server.ts";
import { installTools } from "../../../infra/supervisor/tools.ts";
import { LOOPBACK } from "../../../infra/targets/local/ports.ts";

/** An outage that has begun. */
export interface Outage {
  over: Promise<void>;
}

const PATIENCE = { timeoutMs: 60_000 };

/** Erlang functions that read and set each limit, and a value that no machine stays within. */
const LIMITS = {
  memory: [
    "vm_memory_monitor:get_vm_memory_high_watermark",
    "vm_memory_monitor:set_vm_memory_high_watermark",
    "{absolute, 1}",
  ],
  disk: ["rabbit_disk_monitor:get_disk_free_limit", "rabbit_disk_monitor:set_disk_free_limit", "1 bsl 60"],
} as const;

export function freeze({ name, dir }: Server, ms: number): Outage {
  const pid = runningPid(dir);
  if (pid === undefined) throw new Error(`${name} is not running, so the drill cannot freeze it.`);
  const script = 'kill -STOP "$0" && sleep "$1" && kill -CONT "$0"';
  const shell = execa("sh", ["-c", script, String(pid), String(ms / 1000)], { detached: true, stdio: "ignore" });
  return { over: shell.then(() => undefined) };
}

/** Cuts a broker node off from its peers, while its clients stay connected. A wrong cookie keeps the peers apart. */
export async function cutOff(node: Server, cluster: Server[], ms: number): Promise<Outage> {
  const peers = `[${cluster
    .filter((peer) => peer !== node)
    .map(({ env }) => `'${env.RABBITMQ_NODENAME}'`)
    .join()}]`;
  const forPeers = (expression: string): string => `[${expression} || Peer <- ${peers}]`;
  return during(node, ms, {
    begin: `${forPeers("erlang:set_cookie(Peer, cut_off)")}, ${forPeers("erlang:disconnect_node(Peer)")}`,
    end: `${forPeers("erlang:set_cookie(Peer, erlang:get_cookie())")}, ${forPeers("net_adm:ping(Peer)")}`,
    holds: `${peers} -- nodes() =/= []`,
  });
}

/** Moves the node's limit until RabbitMQ raises the alarm, which blocks the publishers on every node. */
export function raiseAlarm(node: Server, resource: keyof typeof LIMITS, ms: number): Promise<Outage> {
  const [get, set, unreachable] = LIMITS[resource];
  return during(node, ms, {
    begin: `Limit = ${get}(), ${set}(${unreachable})`,
    end: `${set}(Limit)`,
    holds: `lists:keymember({resource_limit, ${resource}, node()}, 1, rabbit_alarm:get_alarms())`,
  });
}

/** Takes Erlang expressions. A process on the node runs `begin` and later `end`, and `holds` is true in between. */
async function during(node: Server, ms: number, steps: Record<"begin" | "end" | "holds", string>): Promise<Outage> {
  const until = (expected: boolean): Promise<void> =>
    retry(async () => {
      if ((await evaluate(node, steps.holds)) === `{ok, ${expected}}`) return;
      throw new Error(`The fault did not ${expected ? "begin" : "end"} on ${node.name}.`);
    }, PATIENCE);
  await evaluate(node, `spawn(fun() -> ${steps.begin}, timer:sleep(${ms}), ${steps.end} end), ok`);
  const elapsed = sleep(ms);
  await until(true);
  return { over: elapsed.then(() => until(false)) };
}

/** `erl_call` reads the cookie from HOME, and starts a second sooner than `rabbitmqctl eval`. */
async function evaluate({ dir, env }: Server, expressions: string): Promise<string> {
  const program = join((await installTools()).bin, "../lib/erlang/bin/erl_call");
  const options = { input: `${expressions}.\n`, env: { HOME: dir }, timeout: PATIENCE.timeoutMs, detached: true };
  return (await execa(program, ["-address", `${LOOPBACK}:${env.RABBITMQ_DIST_PORT}`, "-R", "-e"], options)).stdout;
}
