export const GUARDS = ["layered", "redis", "none", "setnx"] as const;
export type GuardName = (typeof GUARDS)[number];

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
} as const;
export type FaultKind = keyof typeof PART_OF;
export const FAULT_KINDS = Object.keys(PART_OF) as FaultKind[];

export interface DrillOptions {
  seed: number;
  guard: GuardName;
  /** The least number of transfers. Publishing also goes on until the last fault is over. */
  messages: number;
  faults: number;
  kinds: FaultKind[];
  /** Whether each fault waits until the one before it is over and its backlog is gone. */
  serial: boolean;
}
