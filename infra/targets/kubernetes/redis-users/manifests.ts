/** What a Redis group has besides its servers when the apps have users of their own. */
import { scryptSync } from "node:crypto";
import type { types } from "@pulumi/kubernetes";
import type { Address } from "../../../base/environment.ts";
import type { RedisIsolation, RedisPasswords } from "../../../base/target.ts";
import { quoted } from "../../../config/redis.ts";
import { appUserRules, type RedisRole } from "../../../config/redis-users.ts";
import * as objects from "../objects.ts";
import * as pods from "../pods.ts";

const JOB_SIZES = { cpu: "20m", cpuLimit: "500m", memory: "64Mi" };
const SCRIPTS_PATH = "/etc/oncemq/users-scripts";
const USERS_PATH = "/etc/oncemq/users";

export interface UserParts {
  /** The administrator's passwords, and where the users are. */
  variables: types.input.core.v1.EnvVar[];
  /** They go before the StatefulSets, which wait for the Job. */
  objects: objects.KubernetesObject[];
  scripts: Record<string, string>;
  mounts: Record<string, string>;
  volumes: types.input.core.v1.Volume[];
  /** Goes before a server's own command. */
  command(role: RedisRole, port: number): string[];
}

export function userParts(
  servers: objects.Group,
  { image, members, sharedSecret }: { image: string; members: Record<RedisRole, Address[]>; sharedSecret: string },
  { password, sentinelPassword }: RedisPasswords,
  isolation: RedisIsolation,
): UserParts {
  const { placement } = servers;
  const group: objects.Group = { name: `${servers.name}-users`, server: "redis-users", placement };
  const scripts = objects.shippedFiles("infra/targets/kubernetes/redis-users/scripts");
  const users = (role: RedisRole): string =>
    appUserRules(role, isolation)
      .map((rules) => `${quoted(rules)}\n`)
      .join("");
  const data = { password, sentinelPassword, "redis.users": users("redis"), "sentinel.users": users("sentinel") };
  const mounts = { [SCRIPTS_PATH]: "users-scripts", [USERS_PATH]: "users" };
  const volumes = [pods.configVolume(group.name, "users-scripts"), pods.secretVolume(group.name, "users")];
  const variables = [...pods.variables({ USERS: USERS_PATH }), ...passwordVariables(group.name)];

  const list = (role: RedisRole): string => members[role].map(({ host, port }) => `${host}:${port}`).join(" ");
  const client = pods.container(JOB_SIZES, mounts, {
    name: "users",
    image,
    command: ["bash", `${SCRIPTS_PATH}/apply-users.sh`],
    env: [
      ...pods.variables({ REDIS_SERVERS: list("redis"), SENTINEL_SERVERS: list("sentinel") }),
      ...variables,
      ...passwordVariables(sharedSecret, "SHARED_"),
    ],
  });
  // Whoever can list pods sees this, so the hash is one that is slow to guess passwords against.
  const revision = scryptSync(JSON.stringify(data), `${placement.namespace}/${group.name}`, 16).toString("hex");
  const job = pods.job(group, revision, { containers: [client], volumes });
  return {
    variables,
    objects: [objects.secret(group, group.name, data), objects.configMap(group, group.name, scripts), job],
    scripts,
    mounts,
    volumes,
    command: (role, port) => ["bash", `${SCRIPTS_PATH}/follow-users.sh`, role, String(port)],
  };
}

export function passwordVariables(secret: string, prefix = ""): types.input.core.v1.EnvVar[] {
  return Object.entries({ REDIS_PASSWORD: "password", SENTINEL_PASSWORD: "sentinelPassword" }).map(([name, key]) => ({
    name: prefix + name,
    valueFrom: { secretKeyRef: { name: secret, key } },
  }));
}
