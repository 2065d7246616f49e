export { stack } from "./stack.ts";
export { type BrokerConnection, BrokerTopology, type BrokerTopologyArgs } from "./topology-component.ts";
