import { compile } from "./compile.ts";
import { parseOrExplain } from "./problems.ts";
import { type Topology, type TopologyInput, topologySchema } from "./schema.ts";

/** A topology whose type also holds its names and bindings as they were written. The kit's `typed()` reads them. */
export type DefinedTopology<Written> = Topology & {
  /** It has no value. With `object` in the union, any topology stays assignable to any other. */
  readonly "~written"?: { written: Written } | object;
};

type WithReadonlyLists<T> = T extends (infer Item)[]
  ? readonly WithReadonlyLists<Item>[]
  : T extends object
    ? { [Key in keyof T]: WithReadonlyLists<T[Key]> }
    : T;

/**
 * `Input`, or the same written `as const`. The last branch is never taken: it only lets TypeScript infer `Written`.
 * A parameter of type `Input & Written` would accept misspelt settings.
 */
type Inferring<Written, Input> = unknown extends Written
  ? Input
  : [Written] extends [unknown]
    ? Input | NoInfer<WithReadonlyLists<Input>>
    : Written;

/** Validates a topology. A name that is not declared is a compile error; a bad value throws, with its path. */
export function defineTopology<E extends string = never, Q extends string = never, const Written = unknown>(
  input: Inferring<Written, TopologyInput<E, Q>>,
): DefinedTopology<Written> {
  const topology = parseOrExplain(topologySchema, input, "topology");
  compile(topology); // Refuses names that clash with compiled ones here, where the stack trace points at the user's file.
  return topology;
}
