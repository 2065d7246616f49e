import type { BrokerDescription } from "../../policies/input.ts";
import type { Management } from "./management.ts";

/** Throws unless the node that answers serves clients, and sees at least `nodes` members running. */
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

/** What the rules need to know about a live broker. A plugin counts only when every running node has it. */
export async function describeBroker(management: Management): Promise<Required<BrokerDescription>> {
  const [version, members, flags] = await Promise.all([
    brokerVersion(management),
    management.get<{ enabled_plugins?: string[] }[]>("nodes?columns=name,enabled_plugins"),
    management.get<{ name: string; state: string }[]>("feature-flags"),
  ]);
  const lists = members.flatMap(({ enabled_plugins: plugins }) => (plugins ? [plugins] : []));
  const runs = (application: string): boolean =>
    lists.length > 0 && lists.every((plugins) => plugins.includes(application));
  return {
    version,
    plugin: runs("oncemq_dedup") ? "bundled" : runs("rabbitmq_message_deduplication") ? "community" : "none",
    store: flags.some(({ name, state }) => name === "khepri_db" && state === "enabled") ? "khepri" : "mnesia",
    nodes: members.length,
  };
}
