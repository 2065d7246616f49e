import { setTimeout as sleep } from "node:timers/promises";
import type { Load } from "../load.ts";
import type { LocalServers } from "../servers.ts";
import type { Worker } from "../workers/worker.ts";

/** What a fault can strike. */
export interface Scene {
  vhost: string;
  servers: LocalServers;
  publishers: Worker[];
  consumers: Worker[];
  /** Those of the publishers and consumers that relay an outbox. */
  relays: Worker[];
  traffic: Load;
  /** The queues whose nodes are struck in turn, each with the words for its node in a report. */
  queues: readonly (readonly [name: string, role: string])[];
  /** Aborts when the drill ends early. A server that was struck is brought back even so. */
  signal: AbortSignal;
}

/** A fault that has happened. */
export interface Blow {
  target: string;
  /** In milliseconds since 1970. */
  at: number;
  /** The consumer process that was killed or frozen. */
  pid?: number;
  /** Brings back what was struck, and resolves once it is whole. */
  restore(): Promise<void>;
}

/** Causes one fault. `turn` chooses the victim and the moment. */
export type Injector = (scene: Scene, turn: number) => Promise<Blow>;

/** So short that the broker gives up on a frozen consumer, and redelivers its messages, before it thaws. */
export const HEARTBEAT_SECONDS = 4;
/** Longer than three heartbeats, and than the leases of the Redis guard and of a relay. */
export const FREEZE_MS = 14_000;
export const SURGE = 50;

export const inTurn = <T>(choices: readonly T[], turn: number): T => choices[turn % choices.length] as T;

/** Sends a few waves of transfers, so that the fault finds some at every stage between publisher and ledger. */
export async function stir({ traffic, signal }: Scene): Promise<void> {
  for (const pauseMs of [30, 20, 10]) {
    traffic.surge(SURGE);
    await sleep(pauseMs, 0, { signal });
  }
  traffic.surge(SURGE);
}
