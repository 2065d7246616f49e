import type { Management } from "./management.ts";

/** Throws unless the node that answers serves clients, and sees at least `nodes` members running. */
export async function assertWhole(management: Management, nodes: number): Promise<void> {
  await management.get("health/checks/ready-to-serve-clients");
  const members = await management.get<{ running: boolean }[]>("nodes?columns=name,running");
  const running = members.filter((member) => member.running).length;
  if (running < nodes) throw new Error(`Only ${running} of ${nodes} RabbitMQ nodes run at ${management.endpoint}.`);
}
