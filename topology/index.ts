export type { BrokerObjects } from "./broker-objects.ts";
export { compile } from "./compile.ts";
export { type DefinedTopology, defineTopology } from "./define.ts";
export type { Topology } from "./schema.ts";
