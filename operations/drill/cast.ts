import type { Topology } from "../../topology/schema.ts";
import type { Aftermath } from "./audit.ts";
import type { Scene } from "./faults/scene.ts";
import type { WorkerSpec } from "./workers/worker.ts";

/** What all of a drill's workers have in common. `env` leads to the scratch vhost and database. */
export type WorkerSetup = Pick<WorkerSpec, "env" | "signal" | "onCrash">;

/** A workload's processes and tables, for one run. */
export interface Cast<Findings> extends Pick<Scene, "publishers" | "consumers" | "relays" | "queues" | "traffic"> {
  createTables: () => Promise<unknown>;
  /** How many messages wait outside the broker. */
  unsent?: () => Promise<number>;
  audit: (aftermath: Aftermath) => Promise<Findings>;
  /** Removes what lies outside the scratch database. */
  remove?: () => Promise<void>;
}

export interface Workload<Findings> {
  topology: Topology;
  cast(setup: WorkerSetup): Cast<Findings>;
}
