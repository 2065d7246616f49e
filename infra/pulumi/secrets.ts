import { createHmac } from "node:crypto";
import * as pulumi from "@pulumi/pulumi";
import { withGeneration } from "../base/credentials.ts";
import { type Passwords, SERVER_PASSWORDS } from "../base/target.ts";
import { DynamicResource } from "./dynamic.ts";

/** The name of the administrator on RabbitMQ and MySQL. */
export const ADMINISTRATOR = "oncemq";

/**
 * Derives every password from one random seed that is kept encrypted in the state. Another checkout needs only
 * the state to get the same passwords, and a preview already knows those of a new app.
 */
export function stackPasswords(overrides: Record<string, string>, apps: string[]): Passwords {
  const names: string[] = [
    ...SERVER_PASSWORDS,
    ...apps.flatMap((app) => [`rabbitmq.${app}`, `mysql.${app}`, `redis.${app}`]),
  ];
  const unknownName = Object.keys(overrides).find((name) => !names.includes(name));
  if (unknownName !== undefined) {
    throw new Error(`oncemq:passwords sets "${unknownName}", which is none of: ${names.join(", ")}.`);
  }
  const fixed = Object.fromEntries(
    SERVER_PASSWORDS.flatMap((name) => (overrides[name] ? [[name, overrides[name]]] : [])),
  );
  const seed = new DynamicResource<string>("Seed", "passwords", { fixed }, { additionalSecretOutputs: ["result"] });
  return (first, generation = 1) => {
    // A chosen password is that of the first generation only, or a rotation would not change it.
    const name = withGeneration(first, generation);
    return pulumi.secret(
      seed.result.apply((key) => overrides[name] ?? createHmac("sha256", key).update(name).digest("hex").slice(0, 40)),
    );
  };
}
