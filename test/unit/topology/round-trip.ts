import { type BrokerObjects, PREDECLARED_EXCHANGES } from "../../../topology/broker-objects.ts";
import { compile, defineTopology } from "../../../topology/index.ts";
import { objects } from "../policies/objects.ts";

/** Runs the text of a topology file as `oncemq import` writes it, and compiles what it exports. */
export function compileSource(source: string): BrokerObjects {
  const body = source.replace(/^import .*/, "").replace(/^export default/m, "return");
  return objects([new Function("defineTopology", body)(defineTopology)].flat().map(compile));
}

/** The objects in one order, without what every broker has and without the `internal: false` that exports spell out. */
export function comparable({ queues, exchanges, bindings, policies }: BrokerObjects) {
  const key = (each: any) =>
    JSON.stringify([each.vhost, each.name, each.source, each.destination, each.routing_key, each.arguments]);
  const sorted = <T>(items: T[]) => items.toSorted((a, b) => (key(a) < key(b) ? -1 : 1));
  const own = exchanges.filter(({ name }) => name !== "" && !PREDECLARED_EXCHANGES.has(name));
  return {
    queues: sorted(queues),
    exchanges: sorted(own.map((each) => ({ ...each, internal: each.internal ?? false }))),
    bindings: sorted(bindings),
    policies: sorted(policies),
  };
}
