import { createHmac } from "node:crypto";
import * as pulumi from "@pulumi/pulumi";
import { DynamicResource } from "./dynamic.ts";

/** The name of the administrator on RabbitMQ and MySQL. */
export const ADMINISTRATOR = "oncemq";

/** A server takes these at its first start, so they cannot change later. */
const SERVER_PASSWORDS = ["rabbitmq", "erlang-cookie", "redis", "sentinel", "mysql"] as const;

export type PasswordName = (typeof SERVER_PASSWORDS)[number] | `${"rabbitmq" | "mysql"}.${string}`;

/** A password by its name: a server's, or an app's on a server, such as "mysql.billing". Always a secret. */
export type Passwords = (name: PasswordName) => pulumi.Output<string>;

/**
 * Derives every password from one random seed that is kept encrypted in the state. So a second checkout needs only
 * the state to get the same ones, and a new app's are known at preview.
 */
export function stackPasswords(overrides: Record<string, string>, apps: string[]): Passwords {
  const names: string[] = [...SERVER_PASSWORDS, ...apps.flatMap((app) => [`rabbitmq.${app}`, `mysql.${app}`])];
  const stranger = Object.keys(overrides).find((name) => !names.includes(name));
  if (stranger !== undefined) {
    throw new Error(`oncemq:passwords sets "${stranger}", which is none of: ${names.join(", ")}.`);
  }
  const fixed = Object.fromEntries(
    SERVER_PASSWORDS.flatMap((name) => (overrides[name] ? [[name, overrides[name]]] : [])),
  );
  const seed = new DynamicResource<string>("Seed", "passwords", { fixed }, { additionalSecretOutputs: ["result"] });
  return (name) =>
    pulumi.secret(
      seed.result.apply((key) => overrides[name] ?? createHmac("sha256", key).update(name).digest("hex").slice(0, 40)),
    );
}
