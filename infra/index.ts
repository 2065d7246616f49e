export { stack } from "./stack.ts";
export { type BrokerConnection, BrokerTopology, type BrokerTopologyArgs } from "./pulumi/topology-component.ts";
