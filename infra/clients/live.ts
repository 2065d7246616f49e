import type { Binding, BrokerObjects, Exchange, Queue } from "../../topology/broker-objects.ts";
import { api, type Management } from "./management.ts";

/** The start of the name of everything that verify, the demo and the drill make and remove again. */
export const SCRATCH = "oncemq.scratch.";

export type LiveObjects = Pick<BrokerObjects, "exchanges" | "queues" | "bindings">;

/** What a vhost holds, without the broker's own and scratch objects. A vhost that does not exist is empty. */
export async function liveObjects(management: Management, vhost: string): Promise<LiveObjects> {
  const list = async <T>(collection: string): Promise<T[]> =>
    (await management.find<T[]>(`${api`${collection}/${vhost}`}?disable_stats=true`)) ?? [];
  const [exchanges, queues, bindings] = await Promise.all([
    list<Exchange>("exchanges"),
    list<Queue>("queues"),
    list<Binding>("bindings"),
  ]);
  const own = (name: string): boolean => name !== "" && !name.startsWith("amq.") && !name.startsWith(SCRATCH);
  return {
    exchanges: exchanges.filter(({ name }) => own(name)),
    queues: queues.filter(({ name }) => own(name)),
    bindings: bindings.filter(({ source, destination }) => source !== "" && own(destination)),
  };
}
