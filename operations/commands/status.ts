import { vhostOf } from "../../infra/change/change.ts";
import { unknownLimits } from "../../infra/change/limits.ts";
import { migrationsUnderWay } from "../../infra/change/markers.ts";
import { drift } from "../../infra/change/drift.ts";
import type { Address } from "../../infra/base/environment.ts";
import { countQueues } from "../../infra/clients/depths.ts";
import { liveGates } from "../../infra/clients/gates.ts";
import { liveObjects } from "../../infra/clients/live.ts";
import { declaredObjects, type StackOutputs, storedManifest } from "../../infra/base/outputs.ts";
import { primaryOf } from "../../infra/clients/redis-group.ts";
import { formatDuration } from "../../topology/duration.ts";
import { GATE_MAX_KEYS, GATE_WINDOW, isGate, storingQueue } from "../../topology/gates.ts";
import { delayQueue, parkedQueue } from "../../topology/names.ts";
import { outboxStatus } from "../outbox/commands.ts";
import { managementOf } from "../support/clients.ts";
import { localServers } from "../stack/lifecycle.ts";
import { withSession } from "../support/session.ts";
import type { Stack } from "../stack/stack.ts";
import { table } from "../support/terminal.ts";

interface Section {
  text: string;
  healthy: boolean;
}

const show = ({ host, port }: Address): string => `${host}:${port}`;

/** A table of the servers' addresses, without credentials. */
export function addresses({ servers: { rabbitmq, redis, mysql }, environment }: StackOutputs): string {
  return table([
    ["RabbitMQ", rabbitmq.nodes.map(show).join(", ")],
    ["Management", managementOf(environment).endpoint],
    ...(redis ? [["Redis Sentinels", redis.sentinels.map(show).join(", ")]] : []),
    ...(mysql ? [["MySQL", show(mysql.address)]] : []),
  ]);
}

export async function status(stack: Stack): Promise<Section> {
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
  const parts = await Promise.all(
    [
      redisPrimary(outputs),
      queueTable(outputs),
      gateTable(outputs),
      outboxStatus(outputs),
      driftList(stack.name, outputs),
    ].map((part) => part.catch((error: Error) => ({ text: error.message, healthy: false }))),
  );
  return {
    text: [...sections, ...parts.map(({ text }) => text)].filter(Boolean).join("\n\n"),
    healthy: servers.every(({ pid }) => pid) && parts.every(({ healthy }) => healthy),
  };
}

async function redisPrimary({ servers: { redis } }: StackOutputs): Promise<Section> {
  if (!redis) return { text: "", healthy: true };
  const answers = redis.sentinels.map((sentinel) => primaryOf(sentinel, redis.sentinelPassword));
  const primary = await Promise.any(answers).catch((cause: unknown) => {
    throw new Error("No Sentinel answers.", { cause });
  });
  return { text: `Redis primary: ${show(primary)}`, healthy: true };
}

async function queueTable(outputs: StackOutputs): Promise<Section> {
  const objects = declaredObjects(outputs);
  const queues = objects.queues.filter((queue) => !isGate(queue));
  const names = queues.map(({ name }) => name);
  const counts = await withSession(outputs.environment, vhostOf(objects), (session) => countQueues(session, names));
  const delays = new Set(queues.flatMap((queue) => (queue.arguments["x-message-ttl"] as number | undefined) ?? []));
  const delayQueues = (name: string): string[] => [...delays].map((delayMs) => delayQueue(name, delayMs));
  const companions = new Set(names.flatMap((name) => [parkedQueue(name), ...delayQueues(name)]));
  const waiting = (some: string[]): number => some.reduce((sum, name) => sum + (counts.get(name)?.total ?? 0), 0);
  const rows = names
    .filter((name) => !companions.has(name))
    .map((name) => {
      const { ready = "-", unacked = "-", consumers = "-" } = counts.get(name) ?? {};
      return [name, ready, unacked, consumers, waiting(delayQueues(name)), waiting([parkedQueue(name)])];
    });
  const uncounted = names.filter((name) => !counts.get(name));
  return {
    text:
      `Queues\n${table([["name", "ready", "unacked", "consumers", "retrying", "parked"], ...rows])}` +
      (uncounted.length > 0 ? `\nDown or missing, and not counted: ${uncounted.join(", ")}` : ""),
    healthy: uncounted.length === 0,
  };
}

async function gateTable(outputs: StackOutputs): Promise<Section> {
  const objects = declaredObjects(outputs);
  const gates = objects.queues.filter(isGate);
  if (gates.length === 0) return { text: "", healthy: true };
  const live = await liveGates(managementOf(outputs.environment), vhostOf(objects));
  const rows = gates.map((gate) => {
    const { state = "missing", gate_keys: keys = "-" } = live.find(({ name }) => name === gate.name) ?? {};
    const [windowMs, maxKeys] = [Number(gate.arguments[GATE_WINDOW]), Number(gate.arguments[GATE_MAX_KEYS])];
    return { state, cells: [storingQueue(gate), formatDuration(windowMs), keys, maxKeys, state] };
  });
  return {
    text: `Gates\n${table([["queue", "window", "keys", "maxKeys", "state"], ...rows.map(({ cells }) => cells)])}`,
    healthy: rows.every(({ state }) => state === "running"),
  };
}

async function driftList(stack: string, outputs: StackOutputs): Promise<Section> {
  const objects = declaredObjects(outputs);
  const management = managementOf(outputs.environment);
  const live = await liveObjects(management, vhostOf(objects));
  const limits = await unknownLimits(management, objects, storedManifest(outputs), live.queues);
  const migrations = migrationsUnderWay(stack, objects.queues, live.queues);
  const lines = [...migrations, ...limits, ...drift(objects, live).map(({ message }) => message)];
  return {
    text: lines.length > 0 ? `Drift\n${table(lines.map((line) => [line]))}` : "No drift from the topology.",
    healthy: limits.length === 0,
  };
}
