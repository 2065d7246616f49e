import type { BrokerDescription } from "../../policies/input.ts";
import { PLUGINS } from "../../policies/plugins.ts";
import { DEDUPLICATION } from "../../topology/broker-objects.ts";
import { type FeatureFlag, KHEPRI_FLAG } from "./feature-flags.ts";
import type { Management } from "./management.ts";

/** Throws unless the responding node is ready for clients and sees at least `nodes` running cluster members. */
export async function assertClusterReady(management: Management, nodes: number): Promise<void> {
  // Brokers before 4.1.1 have no such check, and answer 404.
  await management.find("health/checks/ready-to-serve-clients");
  const members = await management.get<{ running: boolean }[]>("nodes?columns=name,running");
  const running = members.filter((member) => member.running).length;
  if (running < nodes) throw new Error(`Only ${running} of ${nodes} RabbitMQ nodes run at ${management.endpoint}.`);
}

export async function brokerVersion(management: Management): Promise<string> {
  return (await management.get<{ rabbitmq_version: string }>("overview?disable_stats=true")).rabbitmq_version;
}

/** The plugin counts only when every running node has it. Where the nodes list no plugins, the one that answers decides. */
export async function describeNodes(management: Management): Promise<BrokerDescription> {
  const [members, flags = []] = await Promise.all([
    management.get<{ enabled_plugins?: string[] }[]>("nodes?columns=name,enabled_plugins"),
    // RabbitMQ 3.6 has no feature flags.
    management.find<FeatureFlag[]>("feature-flags"),
  ]);
  // A node lists its plugins with its first statistics, and never where those are switched off.
  const lists = members.flatMap(({ enabled_plugins: plugins }) => (plugins?.length ? [plugins] : []));
  const running = (["bundled", "community"] as const).find((plugin) =>
    lists.every((list) => list.includes(PLUGINS[plugin].application)),
  );
  return {
    plugin: lists.length > 0 ? (running ?? "none") : await answeringNodePlugin(management),
    store: flags.some(({ name, state }) => name === KHEPRI_FLAG && state === "enabled") ? "khepri" : "mnesia",
    nodes: members.length,
  };
}

/** Whether the node that answers has either plugin. */
export async function hasDedupPlugin(management: Management): Promise<boolean> {
  return (await answeringNodePlugin(management)) !== "none";
}

/** This also works when statistics are off. Both plugins add the same exchange type, but describe it differently. */
async function answeringNodePlugin(management: Management): Promise<BrokerDescription["plugin"]> {
  const overview = await management.get<{ exchange_types: { name: string; description?: string }[] }>("overview");
  const type = overview.exchange_types.find(({ name }) => name === DEDUPLICATION);
  if (!type) return "none";
  return type.description?.includes("drops repeats") ? "bundled" : "community";
}
