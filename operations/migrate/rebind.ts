import { routeNamer } from "../../infra/change/rerouted.ts";
import { bind, bindingsTo, type LiveBinding, unbind } from "../../infra/clients/bindings.ts";
import { gatesOf } from "../../infra/clients/gates.ts";
import { api } from "../../infra/clients/management.ts";
import type { BrokerObjects, Queue } from "../../topology/broker-objects.ts";
import { gateTarget } from "../../topology/gates.ts";
import type { Session } from "../support/session.ts";
import type { Holding } from "./holding.ts";

export interface Context {
  session: Session;
  objects: BrokerObjects;
  target: Queue;
  holding: Holding;
  /** Present when the order must be kept. The old queue's messages then wait here, apart from the newer ones. */
  backlog: Holding | undefined;
  timeoutMs: number;
}

/** The live bindings to a queue and to its gates, so that those which other people made survive too. */
export async function inbound({ session, holding, backlog }: Context, queue: string): Promise<LiveBinding[]> {
  const { management, vhost } = session;
  const names = [queue, ...(await gatesOf(management, vhost, queue)).map(({ name }) => name)];
  const all = await Promise.all(names.map((name) => bindingsTo(management, vhost, name)));
  return all.flat().filter(({ source }) => ![holding.in, holding.out, backlog?.out].includes(source));
}

/** What came through a gate is held behind a gate too. That also tells a later run which bindings had one. */
export async function bindHolding(context: Context): Promise<void> {
  const { session, target, holding } = context;
  const [gate] = await gatesOf(session.management, session.vhost, target.name);
  if (gate) await holding.addGate(gate);
  await moveBindings(context, target.name, ({ destination }) =>
    destination === target.name ? holding.queue : holding.gate,
  );
}

/**
 * Gives the traffic back to `queue`, which is the declared one, or the old one when the migration is undone. A binding
 * goes to a gate if it had one or the topology gives it one. Any other may carry retries, which a gate would drop.
 */
export async function bindAgain(context: Context, queue: Queue): Promise<void> {
  const { session, objects, target, holding } = context;
  const { management, vhost } = session;
  const declared = objects.queues.filter((each) => gateTarget(each) === target.name);
  if (queue === target) for (const gate of declared) await management.put(api`queues/${vhost}/${gate.name}`, gate);

  const isDeclared = (name: string): boolean => declared.some((each) => each.name === name);
  const usable = queue.arguments["x-queue-type"] === "quorum" ? await gatesOf(management, vhost, target.name) : [];
  const gate = usable.find(({ name }) => isDeclared(name)) ?? usable[0];
  const routeOf = routeNamer(declared);
  const gated = new Set(objects.bindings.filter(({ destination }) => isDeclared(destination)).map(routeOf));
  await moveBindings(context, holding.queue, (binding) => {
    const isGated =
      binding.destination === holding.gate || gated.has(routeOf({ ...binding, destination: target.name }));
    return gate && isGated ? gate.name : target.name;
  });
}

/** For a moment both queues are bound. A message that comes then is doubled, where the other order would lose it. */
async function moveBindings(context: Context, from: string, to: (binding: LiveBinding) => string): Promise<void> {
  const { management } = context.session;
  for (const binding of await inbound(context, from)) {
    await bind(management, { ...binding, destination: to(binding) });
    await unbind(management, binding);
  }
}
