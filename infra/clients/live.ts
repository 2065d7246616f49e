import { Broker } from "../../policies/broker.ts";
import type { Binding, BrokerObjects, Exchange, Policy, Queue } from "../../topology/broker-objects.ts";
import type { LivePolicies } from "../base/manifest.ts";
import { brokerVersion } from "./cluster.ts";
import { api, type Management } from "./management.ts";

/** The name prefix of the temporary objects of verify, the demo and the drill. */
export const SCRATCH = "oncemq.scratch.";

export type LiveObjects = Pick<BrokerObjects, "exchanges" | "queues" | "bindings">;

/** A vhost's objects, except RabbitMQ's predeclared ones and our temporary ones. A missing vhost counts as empty. */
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
    queues: queues.filter(({ name }) => own(name)).map(toQueue),
    bindings: bindings.filter(({ source, destination }) => source !== "" && own(destination)),
  };
}

/** Leaves out the API's other fields. Its `type` would make a queue look like an exchange. */
function toQueue({ vhost, name, durable, auto_delete, arguments: args }: Queue): Queue {
  return { vhost, name, durable, auto_delete, arguments: args };
}

export async function findQueue(management: Management, vhost: string, name: string): Promise<Queue | undefined> {
  const queue = await management.find<Queue>(`${api`queues/${vhost}/${name}`}?disable_stats=true`);
  return queue && toQueue(queue);
}

export async function livePolicies(management: Management, vhost: string): Promise<LivePolicies> {
  const [policies = [], operatorPolicies = []] = await Promise.all(
    ["policies", "operator-policies"].map((collection) => management.find<Policy[]>(api`${collection}/${vhost}`)),
  );
  return { policies, operatorPolicies };
}

/**
 * Returns a `Broker` that knows which settings the vhost's live policies give a queue. A queue's
 * `effective_policy_definition` is no substitute: many versions omit it when statistics are off.
 */
export async function liveSettings(management: Management, vhost: string): Promise<Broker> {
  const [{ policies, operatorPolicies }, version] = await Promise.all([
    livePolicies(management, vhost),
    brokerVersion(management),
  ]);
  return new Broker({ objects: { policies }, operatorPolicies, broker: { version } }, { cautious: true });
}
