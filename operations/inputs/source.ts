import type { Subject } from "../../policies/finding.ts";
import type { CheckInput } from "../../policies/input.ts";
import type { BrokerObjects } from "../../topology/broker-objects.ts";
import type { Definitions } from "../../topology/definitions.ts";
import type { Topology } from "../../topology/schema.ts";

/** What `check`, `import` and `graph` work on. */
export interface Source {
  input: CheckInput & { objects: BrokerObjects };
  /** One of these two, by what was read. */
  definitions?: Definitions;
  topologies?: Topology[];
  /** The path, where it is a file. */
  file?: string;
  /** Indexes the file, to find the line on which an object is declared. */
  lines?: () => (subject: Subject) => number | undefined;
}
