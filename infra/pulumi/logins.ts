import type * as pulumi from "@pulumi/pulumi";
import type { RedisNames } from "../../consumer-kit/core/manifest.ts";
import { consumerName } from "../../consumer-kit/core/records.ts";
import type { Topology } from "../../topology/schema.ts";
import * as credentials from "../base/credentials.ts";
import type { Context, Passwords } from "../base/target.ts";

/** The consumer and lock names that an app's Redis user may use. A lock's default name is its consumer's. */
export function redisNames({ vhost, apps }: Topology, app: string): RedisNames {
  const { consumes = [], consumerNames = [], lockNames = [] } = apps[app] ?? {};
  const consumers = [...new Set([...consumes.map((queue) => consumerName(vhost, queue)), ...consumerNames])];
  return { consumers, locks: [...new Set([...consumers, ...lockNames])] };
}

/** Who may log in to Redis and the Sentinels. */
export function redisLogins(
  topology: Topology,
  { redisAccess, rotations }: credentials.CredentialSettings,
  passwords: Passwords,
): Context["redis"] {
  const shared = { password: passwords("redis"), sentinelPassword: passwords("sentinel") };
  if (redisAccess === "shared") return shared;
  const users = Object.keys(topology.apps).flatMap((app) =>
    credentials.liveGenerations(credentials.rotationOf(rotations, app)).map((generation) => ({
      user: credentials.redisUser(app, generation),
      password: passwords(`redis.${app}`, generation),
      names: redisNames(topology, app),
    })),
  );
  // The apps have seen the shared passwords, so the servers and the administrator move to others.
  return {
    password: passwords("redis-administrator"),
    sentinelPassword: passwords("sentinel-administrator"),
    isolation: { users, shared, acceptShared: redisAccess === "mixed" },
  };
}

/** The users of each app that has been rotated, on one kind of server. */
export function rotatedUsers(
  server: "rabbitmq" | "mysql",
  { apps }: Topology,
  { rotations }: credentials.CredentialSettings,
  passwords: Passwords,
): Context["rotatedMysql"] {
  const rotated = Object.entries(rotations).filter(([app]) => Object.hasOwn(apps, app));
  return Object.fromEntries(
    rotated.map(([app, { generation, keepPrevious }]) => {
      const passwordOf = (of: number): pulumi.Output<string> => passwords(`${server}.${app}`, of);
      const previous = keepPrevious && { previousPassword: passwordOf(generation - 1) };
      return [app, { generation, password: passwordOf(generation), ...previous }];
    }),
  );
}
