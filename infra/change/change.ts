import type { BrokerObjects, Exchange, Queue } from "../../topology/broker-objects.ts";
import { READY_KEY } from "../../topology/names.ts";
import { differences, exchangeSettings, queueSettings } from "./drift.ts";

export type Deployed = Omit<BrokerObjects, "permissions">;

/** An update of one topology. */
export interface Change {
  /** What the program asks for. */
  declared: BrokerObjects;
  /** What the stack's state holds. Everything else on the broker is other people's. */
  deployed: Deployed;
}

export const CHANGE_A_GATE = "Declare the new gate under another name, and remove this one. They share their keys.";

export function vhostOf({ vhosts }: Pick<BrokerObjects, "vhosts">): string {
  return vhosts[0]?.name ?? "/";
}

/** The objects that the update deletes from the declared vhost. */
export function leaving({ declared, deployed }: Change): { queues: Queue[]; exchanges: Exchange[] } {
  const gone = <T extends Queue>(before: T[], after: T[]): T[] => {
    const staying = new Set(after.map(({ name }) => name));
    return before.filter(({ vhost, name }) => vhost === vhostOf(declared) && !staying.has(name));
  };
  return { queues: gone(deployed.queues, declared.queues), exchanges: gone(deployed.exchanges, declared.exchanges) };
}

/** Whether this is a delay queue whose confirmed way back to its work queue outlasts the update. */
export function canFlush({ arguments: args }: Queue, { declared }: Change): boolean {
  return (
    args["x-dead-letter-strategy"] === "at-least-once" &&
    args["x-dead-letter-routing-key"] === READY_KEY &&
    "x-message-ttl" in args &&
    declared.bindings.some(
      ({ source, routing_key: key }) => source === args["x-dead-letter-exchange"] && key === READY_KEY,
    )
  );
}

/** What would make the provider replace a queue. To the provider, a missing type is not the same as "classic". */
export function queueChanges(declared: Queue, found: Queue): string[] {
  const type = found.arguments["x-queue-type"];
  return differences(queueSettings(declared), { ...queueSettings(found), "x-queue-type": type });
}

export function exchangeChanges(declared: Exchange, found: Exchange): string[] {
  return differences(exchangeSettings(declared), exchangeSettings(found));
}
