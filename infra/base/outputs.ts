import type { Manifest } from "../../consumer-kit/core/manifest.ts";
import type { BrokerDescription } from "../../policies/input.ts";
import type { BrokerObjects } from "../../topology/broker-objects.ts";
import type { Environment } from "./environment.ts";
import type { Servers } from "./target.ts";

/** A stack's outputs. The oncemq command and other people's scripts read them, so fields are only ever added. */
export interface StackOutputs {
  /** The administrator's variables. Secret. */
  environment: Environment;
  /** Each app's variables. Secret. */
  apps: Record<string, Environment>;
  /** The servers' addresses and credentials. Secret. */
  servers: Servers;
  /** The declared `BrokerObjects` as JSON text, so that a Pulumi preview prints them on one line. */
  objects: string;
  /** The deduplication plugin that the broker runs. */
  plugin: BrokerDescription["plugin"];
}

export function declaredObjects({ objects }: StackOutputs): BrokerObjects {
  return JSON.parse(objects) as BrokerObjects;
}

/** The administrator's manifest. It gives each queue the same limits as the apps' manifests do. */
export function storedManifest({ environment }: StackOutputs): Manifest {
  return JSON.parse(Buffer.from(environment.ONCEMQ_TOPOLOGY ?? "", "base64url").toString()) as Manifest;
}
