export const GUARDS = ["layered", "redis", "none", "setnx"] as const;
export type GuardName = (typeof GUARDS)[number];
export const WORKLOADS = ["ledger", "chain"] as const;

/** Each kind of fault, and what it strikes. Faults of one part take turns, and those of different parts overlap. */
export const PART_OF = {
  "kill-consumer": "clients",
  "freeze-consumer": "clients",
  "kill-publisher": "clients",
  "cut-connections": "clients",
  "kill-broker-node": "rabbitmq",
  "kill-redis-primary": "redis",
  "flush-redis": "redis",
  "restart-mysql": "mysql",
  "vanish-consumer-host": "clients",
  "freeze-broker-node": "rabbitmq",
  "partition-broker": "rabbitmq",
  "memory-alarm": "rabbitmq",
  "disk-alarm": "rabbitmq",
  "freeze-redis-primary": "redis",
  "freeze-mysql": "mysql",
  "kill-relay": "clients",
  "freeze-relay": "clients",
} as const;
export type FaultKind = keyof typeof PART_OF;
export type ClientFaultKind = {
  [Kind in FaultKind]: (typeof PART_OF)[Kind] extends "clients" ? Kind : never;
}[FaultKind];
export type ServerFaultKind = Exclude<FaultKind, ClientFaultKind>;
export const FAULT_KINDS = Object.keys(PART_OF) as FaultKind[];

export interface DrillOptions {
  seed: number;
  workload: (typeof WORKLOADS)[number];
  guard: GuardName;
  /** Whether the chain's services publish through their outboxes. */
  outbox: boolean;
  /** Whether the chain keeps each account's updates in order. */
  order: boolean;
  /** The least number of transfers. Publishing also goes on until the last fault is over. */
  messages: number;
  /** The default is two of each kind. */
  faults?: number;
  /** The default is every kind that the workload and the stack allow. */
  only?: FaultKind[];
  /** Whether each fault waits until the one before it is over and its backlog is gone. */
  serial: boolean;
}
