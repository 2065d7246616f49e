import { compile } from "./compile.ts";
import { parseOrExplain } from "./problems.ts";
import { type Topology, type TopologyInput, topologySchema } from "./schema.ts";

/** Validates a topology. A name that is not declared is a compile error; a bad value throws, with its path. */
export function defineTopology<E extends string = never, Q extends string = never>(
  input: TopologyInput<E, Q>,
): Topology {
  const topology = parseOrExplain(topologySchema, input, "topology");
  compile(topology); // Refuses names that clash with compiled ones here, where the stack trace points at the user's file.
  return topology;
}
