import type { Binding, Queue } from "../../topology/broker-objects.ts";
import { storingQueue } from "../../topology/gates.ts";
import type { Change } from "./change.ts";
import { bindingName } from "./drift.ts";

/** Returns a function that names a binding as if it led straight to the queue that stores its messages. */
export function routeNamer(queues: Queue[]): (binding: Binding) => string {
  const stores = new Map(queues.map((queue) => [queue.name, storingQueue(queue)]));
  return (binding) => {
    const destination = binding.destination_type === "queue" && stores.get(binding.destination);
    return bindingName(destination ? { ...binding, destination } : binding);
  };
}

/** The bindings that an update replaces with ones to the same queue, because its gate is added, changed or removed. */
export function rerouted({ declared, deployed }: Change): Binding[] {
  const staying = new Set(declared.bindings.map(bindingName));
  const routes = new Set(declared.bindings.map(routeNamer(declared.queues)));
  const routeOf = routeNamer(deployed.queues);
  return deployed.bindings.filter((binding) => !staying.has(bindingName(binding)) && routes.has(routeOf(binding)));
}
