import type * as pulumi from "@pulumi/pulumi";
import type { BrokerDescription, StackDescription } from "../../policies/input.ts";
import type { Topology } from "../../topology/schema.ts";
import type { Access, Address, Login } from "./environment.ts";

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

export interface BrokerConnection {
  /** The management API, such as "https://rabbitmq.internal:15671". */
  endpoint: pulumi.Input<string>;
  /** An administrator. */
  username: pulumi.Input<string>;
  password: pulumi.Input<string>;
  /** The path of a private certificate authority's PEM file. */
  cacertFile?: string;
  /** When the broker is made by the same program: any output that resolves once it has started. */
  ready?: pulumi.Input<unknown>;
}

/** A server takes these at its first start, so they cannot change later. */
export const SERVER_PASSWORDS = ["rabbitmq", "erlang-cookie", "redis", "sentinel", "mysql"] as const;

type PasswordName = (typeof SERVER_PASSWORDS)[number] | `${"rabbitmq" | "mysql"}.${string}`;

/** A password by its name: a server's, or an app's on a server, such as "mysql.billing". Always a secret. */
export type Passwords = (name: PasswordName) => pulumi.Output<string>;

export interface Deployment {
  servers: pulumi.Output<Servers>;
}

/** The servers, as the administrator reaches them. */
export interface Servers {
  /** The target and the plugin, in words. */
  description: string;
  rabbitmq: Omit<Access["rabbitmq"], "vhost"> & { managementUrl: string };
  redis?: Access["redis"] & { replicas?: number };
  mysql?: { address: Address; login: Login };
  /** How to reach these addresses from outside a Kubernetes cluster. */
  forward?: Forward;
}

export interface Route {
  /** On this machine's loopback. */
  port: number;
  /** Those that can answer. Only the management API has more than one. */
  pods: string[];
  /** The address inside the cluster that `port` stands in for. */
  to: Address;
  protocol: "tcp" | "sentinel" | "management";
}

/** The loopback ports that lead to a stack's pods. It is kept in the stack's outputs. */
export interface Forward {
  namespace: string;
  routes: Route[];
}
