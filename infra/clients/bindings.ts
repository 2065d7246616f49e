import type { Binding } from "../../topology/broker-objects.ts";
import { api, type Management } from "./management.ts";

export interface LiveBinding extends Binding {
  properties_key: string;
}

/** The bindings that lead to a queue, without the default exchange's. */
export async function bindingsTo(management: Management, vhost: string, queue: string): Promise<LiveBinding[]> {
  const all = await management.find<LiveBinding[]>(api`queues/${vhost}/${queue}/bindings`);
  return (all ?? []).filter(({ source }) => source !== "");
}

export async function bind(management: Management, binding: Binding): Promise<void> {
  await management.send("POST", pathOf(binding), { routing_key: binding.routing_key, arguments: binding.arguments });
}

export function unbind(management: Management, binding: LiveBinding): Promise<void> {
  return management.delete(`${pathOf(binding)}/${encodeURIComponent(binding.properties_key)}`);
}

export function bindingsPath(vhost: string, source: string, type: string, destination: string): string {
  return api`bindings/${vhost}/e/${source}/${type === "queue" ? "q" : "e"}/${destination}`;
}

function pathOf({ vhost, source, destination, destination_type: type }: Binding): string {
  return bindingsPath(vhost, source, type, destination);
}
