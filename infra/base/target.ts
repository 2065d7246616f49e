import type * as pulumi from "@pulumi/pulumi";
import type { RedisNames } from "../../consumer-kit/core/manifest.ts";
import type { BrokerDescription, StackDescription } from "../../policies/input.ts";
import type { Topology } from "../../topology/schema.ts";
import type { Access, Address, Login } from "./environment.ts";

/** A place to run a stack's servers. It returns a plan and creates nothing yet, so the rules can check it first. */
export type Target = (
  settings: Record<string, unknown>,
  topology: Topology,
  redisAccess?: RedisAccess,
) => Plan | Promise<Plan>;

/** The value of `oncemq:redisAccess`. */
export type RedisAccess = "shared" | "mixed" | "per-app";

export interface Plan {
  broker: BrokerDescription;
  stack: StackDescription;
  create(context: Context): Deployment;
}

export interface Context {
  passwords: Passwords;
  /** Who may log in to Redis and the Sentinels. */
  redis: RedisPasswords<pulumi.Output<string>> & { isolation?: RedisIsolation<pulumi.Input<string>> };
  /** The MySQL users of each app that has been rotated. */
  rotatedMysql: Record<string, Rotated<pulumi.Input<string>>>;
  /** Declares the topology on this broker. */
  declare: (
    connection: BrokerConnection,
    opts?: pulumi.ComponentResourceOptions & { keepVhost?: boolean },
  ) => pulumi.Resource;
  /** The environment of one app, or the administrator's, on these servers. Call `declare` first. */
  environmentOf: (servers: pulumi.Input<Servers>, app?: string) => pulumi.Output<Record<string, string>>;
}

export interface RedisPasswords<Password = string> {
  password: Password;
  sentinelPassword: Password;
}

/** The apps' own Redis users. The group's passwords are then the administrator's alone. */
export interface RedisIsolation<Password = string> {
  /** Each name starts with "app.". */
  users: { user: string; password: Password; names: RedisNames }[];
  /** The passwords that the group has without `isolation`. */
  shared: RedisPasswords<Password>;
  /** Whether those still work. */
  acceptShared: boolean;
}

/** An app's users on one server after a rotation. They take the place of its first user and password. */
export interface Rotated<Password = string> {
  /** From 2 on. It is part of the user's name. */
  generation: number;
  password: Password;
  /** Keeps the user of the generation before. */
  previousPassword?: Password;
}

export interface BrokerConnection {
  /** The management API, such as "https://rabbitmq.internal:15671". */
  endpoint: pulumi.Input<string>;
  /** An administrator. */
  username: pulumi.Input<string>;
  password: pulumi.Input<string>;
  /** The path of a private certificate authority's PEM file. */
  cacertFile?: string;
  /** If the same program creates the broker: any output that resolves once the broker has started. */
  ready?: pulumi.Input<unknown>;
}

/** A server stores these passwords at its first start, so they cannot change later. */
export const SERVER_PASSWORDS = ["rabbitmq", "erlang-cookie", "redis", "sentinel", "mysql"] as const;

type PasswordName =
  | (typeof SERVER_PASSWORDS)[number]
  | `${"redis" | "sentinel"}-administrator`
  | `${"rabbitmq" | "mysql" | "redis"}.${string}`;

/** Returns a server's password, such as "mysql", or an app's, such as "mysql.billing", as a Pulumi secret. */
export type Passwords = (name: PasswordName, generation?: number) => pulumi.Output<string>;

export interface Deployment {
  servers: pulumi.Output<Servers>;
}

/** The servers' addresses, with the administrator's credentials. */
export interface Servers {
  /** Names the target and the plugin, for `oncemq status`. */
  description: string;
  rabbitmq: Omit<Access["rabbitmq"], "vhost"> & { managementUrl: string };
  redis?: Access["redis"] & { replicas?: number };
  mysql?: { address: Address; login: Login };
  /** How to reach these addresses from outside a Kubernetes cluster. */
  forward?: Forward;
}

export interface Route {
  /** The local port, on the loopback interface. */
  port: number;
  /** The pods that can serve the port. Only the management API has more than one. */
  pods: string[];
  /** The address inside the cluster that `port` is forwarded to. */
  to: Address;
  protocol: "tcp" | "sentinel" | "management";
}

/** The port-forwards to a stack's pods. They are stored in the stack's outputs. */
export interface Forward {
  namespace: string;
  routes: Route[];
}
