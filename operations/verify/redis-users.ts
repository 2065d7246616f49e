import { type Address, type Environment, SENTINEL_NAME } from "../../infra/base/environment.ts";
import type { Servers } from "../../infra/base/target.ts";
import { primaryOf, redisCommand } from "../../infra/clients/redis-group.ts";

/** Redis does not replicate users, so a replica that lacks one would show only after a failover. */
export async function verifyRedisUsers(
  { sentinels, password, sentinelPassword }: NonNullable<Servers["redis"]>,
  apps: Record<string, Environment>,
): Promise<string> {
  const first = sentinels[0] as Address;
  // As JSON, a reply reads alike whether the client gives arrays or objects.
  const listed = JSON.stringify(await redisCommand(first, sentinelPassword, "SENTINEL", "REPLICAS", SENTINEL_NAME));
  const replicas = [...listed.matchAll(/"ip"[:,]"([^"]+)","port"[:,]"(\d+)"/g)].map(([, host = "", port]) => ({
    host,
    port: Number(port),
  }));
  const dataServers = [await primaryOf(first, sentinelPassword), ...replicas];

  for (const [app, { REDIS_USERNAME = "", REDIS_PASSWORD = "" }] of Object.entries(apps)) {
    const logIn = (server: Address, administrator: string): Promise<unknown> =>
      redisCommand(server, administrator, "AUTH", REDIS_USERNAME, REDIS_PASSWORD).catch((error: Error) => {
        // The client's error holds the command, and so the password.
        throw new Error(`The app "${app}" cannot log in. ${error.message}`);
      });
    await Promise.all([
      ...dataServers.map((server) => logIn(server, password)),
      ...sentinels.map((sentinel) => logIn(sentinel, sentinelPassword)),
    ]);
  }
  return `${Object.keys(apps).length} apps can log in to ${dataServers.length} servers and ${sentinels.length} Sentinels`;
}
