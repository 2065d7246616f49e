export { stack } from "./stack.ts";
export type { BrokerConnection } from "./base/target.ts";
export { BrokerTopology, type BrokerTopologyArgs } from "./pulumi/topology-component.ts";
