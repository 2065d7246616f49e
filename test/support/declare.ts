import { api, type Management } from "../../infra/clients/management.ts";
import type { BrokerObjects } from "../../topology/broker-objects.ts";

/** Puts broker objects, such as `compile(topology)`, on a broker without Pulumi. Users and permissions are left out. */
export async function declare(management: Management, { permissions, vhosts, ...objects }: BrokerObjects) {
  for (const { name, ...settings } of vhosts) await management.put(api`vhosts/${name}`, settings);
  await management.send("POST", "definitions", objects);
}
