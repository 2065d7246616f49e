import { drift } from "../infra/drift.ts";
import type { Address } from "../infra/environment.ts";
import { liveObjects } from "../infra/live.ts";
import { api } from "../infra/management.ts";
import { declaredObjects, type StackOutputs } from "../infra/outputs.ts";
import { primaryOf } from "../infra/redis-group.ts";
import { delayQueue, parkedQueue } from "../topology/names.ts";
import { amqpUrls, connectAmqp, managementOf } from "./clients.ts";
import { localServers } from "./lifecycle.ts";
import type { Stack } from "./stack.ts";
import { table } from "./terminal.ts";

interface Depth {
  ready: number;
  /** Delivered and not yet acknowledged, as of the broker's last sample, a few seconds ago. */
  unacked: number;
  consumers: number;
}

const show = ({ host, port }: Address): string => `${host}:${port}`;

/** Where the servers are, without credentials. */
export function addresses({ servers: { rabbitmq, redis, mysql }, environment }: StackOutputs): string {
  return table([
    ["RabbitMQ", rabbitmq.nodes.map(show).join(", ")],
    ["Management", managementOf(environment).endpoint],
    ...(redis ? [["Redis Sentinels", redis.sentinels.map(show).join(", ")]] : []),
    ...(mysql ? [["MySQL", show(mysql.address)]] : []),
  ]);
}

export async function status(stack: Stack): Promise<{ text: string; healthy: boolean }> {
  const outputs = await stack.reach();
  const sections = [`Stack "${stack.name}": ${outputs.servers.description}\n${addresses(outputs)}`];
  const servers = stack.target === "local" ? localServers(stack.name) : [];
  if (servers.length > 0) {
    sections.push(
      `Servers\n${table(servers.map(({ name, pid }) => [name, pid ? `running, process ${pid}` : "stopped"]))}`,
    );
    if (servers.every(({ pid }) => !pid))
      return { text: [...sections, 'The stack is down. "oncemq up" starts it.'].join("\n\n"), healthy: false };
  }
  const results = await Promise.allSettled([redisPrimary(outputs), queueTable(outputs), driftList(outputs)]);
  sections.push(
    ...results.map((result) => (result.status === "fulfilled" ? result.value : (result.reason as Error).message)),
  );
  return {
    text: sections.filter(Boolean).join("\n\n"),
    healthy: servers.every(({ pid }) => pid) && results.every((result) => result.status === "fulfilled"),
  };
}

/** A sentence on what a destroy would lose. */
export async function messagesAtStake(stack: Stack): Promise<string> {
  if (!(await stack.findOutputs())) return `Stack "${stack.name}" is not up.`;
  try {
    const held = [...(await depths(await stack.reach()))].map(
      ([name, { ready, unacked }]) => [name, ready + unacked] as const,
    );
    const total = held.reduce((sum, [, count]) => sum + count, 0);
    const list = held.filter(([, count]) => count > 0).map(([name, count]) => `${count} in ${name}`);
    return `${total} messages would be lost${total > 0 ? `: ${list.join(", ")}` : ""}.`;
  } catch (error) {
    return `Every stored message would be lost. They cannot be counted: ${(error as Error).message}`;
  }
}

async function redisPrimary({ servers: { redis } }: StackOutputs): Promise<string> {
  if (!redis) return "";
  const answers = redis.sentinels.map((sentinel) => primaryOf(sentinel, redis.sentinelPassword));
  const primary = await Promise.any(answers).catch((cause: unknown) => {
    throw new Error("No Sentinel answers.", { cause });
  });
  return `Redis primary: ${show(primary)}`;
}

async function queueTable(outputs: StackOutputs): Promise<string> {
  const all = await depths(outputs);
  const delays = new Set(
    declaredObjects(outputs)
      .queues.map((queue) => queue.arguments["x-message-ttl"] as number)
      .filter(Boolean),
  );
  const delayQueues = (name: string): string[] => [...delays].map((delayMs) => delayQueue(name, delayMs));
  const companions = new Set([...all.keys()].flatMap((name) => [parkedQueue(name), ...delayQueues(name)]));
  const ready = (names: string[]): number => names.reduce((sum, name) => sum + (all.get(name)?.ready ?? 0), 0);
  const rows = [...all]
    .filter(([name]) => !companions.has(name))
    .map(([name, depth]) => [
      name,
      depth.ready,
      depth.unacked,
      depth.consumers,
      ready(delayQueues(name)),
      ready([parkedQueue(name)]),
    ]);
  return `Queues\n${table([["name", "ready", "unacked", "consumers", "retrying", "parked"], ...rows])}`;
}

async function driftList(outputs: StackOutputs): Promise<string> {
  const objects = declaredObjects(outputs);
  const found = drift(objects, await liveObjects(managementOf(outputs.environment), objects.vhosts[0]?.name ?? "/"));
  return found.length > 0 ? `Drift\n${table(found.map(({ message }) => [message]))}` : "No drift from the topology.";
}

/** The management API's counts are seconds old, so each running queue is asked for its own. */
async function depths(outputs: StackOutputs): Promise<Map<string, Depth>> {
  const { environment } = outputs;
  const objects = declaredObjects(outputs);
  const declared = new Set(objects.queues.map(({ name }) => name));
  const sampled = await managementOf(environment).get<{ name: string; messages_unacknowledged?: number }[]>(
    `${api`queues/${objects.vhosts[0]?.name ?? "/"}`}?columns=name,messages_unacknowledged`,
  );
  const connection = await connectAmqp(environment, amqpUrls(environment)[0] ?? "");
  try {
    const channel = (await connection.createChannel()).on("error", () => undefined);
    const result = new Map<string, Depth>();
    for (const { name, messages_unacknowledged: unacked = 0 } of sampled.filter(({ name }) => declared.has(name))) {
      const { messageCount, consumerCount } = await channel.checkQueue(name);
      result.set(name, { ready: messageCount, unacked, consumers: consumerCount });
    }
    return result;
  } finally {
    await connection.close().catch(() => undefined);
  }
}
