import type { Finding } from "../../policies/finding.ts";
import type { CheckInput } from "../../policies/input.ts";
import type { BrokerObjects } from "../../topology/broker-objects.ts";
import type { Definitions } from "../../topology/definitions.ts";
import type { Topology } from "../../topology/schema.ts";

export interface SourceOptions {
  /** Read the broker in RABBITMQ_MANAGEMENT_URL. */
  live?: boolean;
  /** Keep to this vhost. It also names that of a one-vhost export that does not say. */
  vhost?: string;
  /** Keep to the Topology Operator's resources for this cluster. */
  cluster?: string;
  /** The version of RabbitMQ for which a topology is compiled, or into which a file is imported. */
  brokerVersion?: string;
}

/** What `check`, `import` and `graph` work on. */
export interface Source {
  input: CheckInput & { objects: BrokerObjects };
  /** One of these two, by what was read. */
  definitions?: Definitions;
  topologies?: Topology[];
  /** The path, where it is a file. */
  file?: string;
  /** Indexes the file, to find the line on which an object is declared. */
  lines?: () => (finding: Finding) => number | undefined;
}
