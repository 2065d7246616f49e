import type { Manifest } from "../../consumer-kit/core/manifest.ts";
import type { BrokerDescription } from "../../policies/input.ts";
import type { BrokerObjects } from "../../topology/broker-objects.ts";
import type { Environment } from "./environment.ts";
import type { Servers } from "./target.ts";

/** A stack's outputs. The oncemq command and other people's scripts read them, so fields are only ever added. */
export interface StackOutputs {
  /** The administrator's. Secret. */
  environment: Environment;
  /** Each app's. Secret. */
  apps: Record<string, Environment>;
  /** Secret. */
  servers: Servers;
  /** What was declared on the broker, as JSON of `BrokerObjects`. As text, it takes one line of a preview. */
  objects: string;
  /** The deduplication plugin that the broker runs. */
  plugin: BrokerDescription["plugin"];
}

export function declaredObjects({ objects }: StackOutputs): BrokerObjects {
  return JSON.parse(objects) as BrokerObjects;
}

/** The administrator's manifest. What it says about a queue is what the apps were told. */
export function storedManifest({ environment }: StackOutputs): Manifest {
  return JSON.parse(Buffer.from(environment.ONCEMQ_TOPOLOGY ?? "", "base64url").toString()) as Manifest;
}
