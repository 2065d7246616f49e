import { setTimeout as sleep } from "node:timers/promises";
import type { Queue } from "../../topology/broker-objects.ts";
import { isGate } from "../../topology/gates.ts";
import { retryExchange } from "../../topology/names.ts";
import { bindingName } from "./drift.ts";
import { liveObjects } from "../clients/live.ts";
import { api, type Management } from "../clients/management.ts";
import { bind, bindingsTo, unbind } from "../clients/bindings.ts";
import { canFlush, type Change, leaving, vhostOf } from "./change.ts";
import { depths, SAMPLE_AGE_MS } from "../clients/depths.ts";
import { rerouted } from "./rerouted.ts";

const PATIENCE_MS = 15_000;

/**
 * Makes the deletions of an update safe. It runs once the new objects are there, and Pulumi deletes nothing unless it
 * succeeds. The guard's look is not enough: a message can arrive after it, and the provider deletes without asking.
 */
export async function retire(management: Management, change: Change, patienceMs = PATIENCE_MS): Promise<void> {
  const vhost = vhostOf(change.declared);
  await restore(management, change);
  await unbindRerouted(management, change);
  const { queues, exchanges } = leaving(change);
  // A queue that leaves can still retry and park until it is empty, and those queues are watched with it.
  const internal = new Set(queues.map(({ name }) => retryExchange(name)));
  const inbound = (await Promise.all(queues.map(({ name }) => bindingsTo(management, vhost, name))))
    .flat()
    .filter(({ source }) => !internal.has(source));
  try {
    for (const binding of inbound) await unbind(management, binding);
    const storing = queues.filter((queue) => !isGate(queue));
    if (storing.length > 0) await untilEmpty(management, change, storing, patienceMs);
  } catch (error) {
    for (const binding of inbound) await bind(management, binding);
    throw error;
  }

  // Pulumi deletes the bindings first. A publish in between would be confirmed and dropped; this way it fails.
  const fed = new Set(
    change.deployed.bindings.flatMap((to) => (to.destination_type === "exchange" ? to.destination : [])),
  );
  const alternates = new Set(change.deployed.exchanges.map((each) => each.arguments["alternate-exchange"]));
  for (const { name } of exchanges.filter(({ name }) => !fed.has(name) && !alternates.has(name))) {
    await management.delete(api`exchanges/${vhost}/${name}`);
  }
}

/**
 * While a queue is bound both directly and through a gate, it stores each message twice. So the old way ends as soon as
 * the new one is there, without waiting for the rest of the program, and it does not come back if a deletion fails.
 */
async function unbindRerouted(management: Management, change: Change): Promise<void> {
  const old = rerouted(change);
  const names = new Set(old.map(bindingName));
  for (const queue of new Set(old.map(({ destination }) => destination))) {
    for (const binding of await bindingsTo(management, vhostOf(change.declared), queue)) {
      if (names.has(bindingName(binding))) await unbind(management, binding);
    }
  }
}

/** Puts back what an update that was cut short took away, if it stays after all. The state does not know it is gone. */
async function restore(management: Management, { declared, deployed }: Change): Promise<void> {
  const vhost = vhostOf(declared);
  const live = await liveObjects(management, vhost);
  const missing = <T>(wanted: T[], recorded: T[], found: T[], nameOf: (object: T) => string): T[] => {
    const [inState, onBroker] = [new Set(recorded.map(nameOf)), new Set(found.map(nameOf))];
    return wanted.filter((each) => inState.has(nameOf(each)) && !onBroker.has(nameOf(each)));
  };
  for (const exchange of missing(declared.exchanges, deployed.exchanges, live.exchanges, ({ name }) => name)) {
    await management.put(api`exchanges/${vhost}/${exchange.name}`, exchange);
  }
  const queues = new Set(live.queues.map(({ name }) => name));
  for (const binding of missing(declared.bindings, deployed.bindings, live.bindings, bindingName)) {
    if (binding.destination_type === "exchange" || queues.has(binding.destination)) await bind(management, binding);
  }
}

/** Deleting a queue confirms the publishes that are on their way to it, so it has to stay empty for a while. */
async function untilEmpty(management: Management, change: Change, queues: Queue[], patienceMs: number): Promise<void> {
  const delayQueues = queues.filter((queue) => canFlush(queue, change));
  let [emptySince, movedAt] = [performance.now(), performance.now()];
  for (;;) {
    const counts = await depths(management, vhostOf(change.declared));
    for (const queue of delayQueues.filter(({ name }) => counts.get(name))) {
      while (await flush(management, queue)) emptySince = movedAt = performance.now();
    }
    const holding = queues.filter(({ name }) => counts.has(name) && counts.get(name)?.total !== 0);
    if (holding.length > 0) emptySince = performance.now();
    else if (performance.now() - emptySince > SAMPLE_AGE_MS) return;

    if (holding.length > 0 && performance.now() - movedAt > patienceMs) {
      const names = holding.map(({ name }) => JSON.stringify(name)).join(", ");
      throw new Error(
        `The update added what is new, but deleted nothing, because ${names} did not become empty. The bindings ` +
          "are back in place. Let the consumers catch up, and run it again.",
      );
    }
    await sleep(500);
  }
}

/** Sends waiting retries on early. A reject takes the same confirmed way as an expiry. */
async function flush(management: Management, { vhost, name }: Queue): Promise<boolean> {
  const request = { count: 200, ackmode: "reject_requeue_false", encoding: "base64", truncate: 1 };
  const { text } = await management.send("POST", api`queues/${vhost}/${name}/get`, request);
  return (JSON.parse(text) as unknown[]).length > 0;
}
