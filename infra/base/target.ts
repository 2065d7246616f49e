import type * as pulumi from "@pulumi/pulumi";
import type { BrokerDescription, StackDescription } from "../../policies/input.ts";
import type { Topology } from "../../topology/schema.ts";
import type { Access, Login } from "./environment.ts";
import type { Forward } from "../targets/kubernetes/forward/plan.ts";
import type { Passwords } from "../pulumi/secrets.ts";
import type { BrokerConnection } from "../pulumi/topology-component.ts";

/** Where a stack's servers are. Reading its settings creates nothing, so that the rules can judge it first. */
export type Target = (settings: Record<string, unknown>, topology: Topology) => Plan | Promise<Plan>;

export interface Plan {
  broker: BrokerDescription;
  stack: StackDescription;
  create(context: Context): Deployment;
}

export interface Context {
  passwords: Passwords;
  /** Declares the topology on this broker. */
  declare: (
    connection: BrokerConnection,
    opts?: pulumi.ComponentResourceOptions & { keepVhost?: boolean },
  ) => pulumi.Resource;
  /** The environment of one app, or the administrator's, on these servers. Call `declare` first. */
  environmentOf: (servers: pulumi.Input<Servers>, app?: string) => pulumi.Output<Record<string, string>>;
}

export interface Deployment {
  servers: pulumi.Output<Servers>;
}

/** The servers, as the administrator reaches them. */
export interface Servers {
  /** The target and the plugin, in words. */
  description: string;
  rabbitmq: Omit<Access["rabbitmq"], "vhost"> & { managementUrl: string };
  redis?: Access["redis"] & { replicas?: number };
  mysql?: { address: NonNullable<Access["mysql"]>["address"]; login: Login };
  /** How to reach these addresses from outside a Kubernetes cluster. */
  forward?: Forward;
}
