/** Who is connected with one generation of an app's credentials. */
import type { Connection, RowDataPacket } from "mysql2/promise";
import { generationsUpTo, mysqlUser, rabbitmqUser, redisUser } from "../../infra/base/credentials.ts";
import type { Address, Environment } from "../../infra/base/environment.ts";
import type { Servers } from "../../infra/base/target.ts";
import { api } from "../../infra/clients/management.ts";
import { primaryOf, redisCommand } from "../../infra/clients/redis-group.ts";
import { managementOf, withMysql } from "../support/clients.ts";

export interface Client {
  server: string;
  user: string;
  /** The client's host. */
  from: string;
}

interface Credentials {
  vhost: string;
  app: string;
  generation: number;
}

type Reachable = { environment: Environment; servers: Pick<Servers, "redis" | "mysql"> };

/** The open connections, and why any server could not be asked. */
export async function clientsOf(
  { environment, servers: { redis, mysql } }: Reachable,
  { vhost, app, generation }: Credentials,
): Promise<{ clients: Client[]; unknown: string[] }> {
  const answers = await Promise.allSettled([
    brokerClients(environment, rabbitmqUser(vhost, app, generation)),
    ...(mysql ? [withMysql(environment, (admin) => sessions(admin, [mysqlUser(app, generation)]))] : []),
    ...(redis ? [redisClients(redis, redisUser(app, generation))] : []),
  ]);
  return {
    clients: answers.flatMap((answer) => (answer.status === "fulfilled" ? answer.value : [])),
    unknown: answers.flatMap((answer) => (answer.status === "rejected" ? (answer.reason as Error).message : [])),
  };
}

/** RabbitMQ and Redis close the connections of a user that is deleted. MySQL leaves those of a locked one open. */
export function endMysqlSessions(environment: Environment, app: string, lastEnded: number): Promise<void> {
  const users = generationsUpTo(lastEnded).map((generation) => mysqlUser(app, generation));
  return withMysql(environment, async (admin) => {
    for (const { id } of await sessions(admin, users)) {
      await admin.query("KILL ?", [id]).catch((error: Error & { code?: string }) => {
        if (error.code !== "ER_NO_SUCH_THREAD") throw error;
      });
    }
  });
}

async function brokerClients(environment: Environment, user: string): Promise<Client[]> {
  // Unlike the list of all connections, this one does not wait for the broker's statistics.
  const connections = await managementOf(environment).get<{ name: string }[]>(api`connections/username/${user}`);
  return connections.map(({ name }) => ({ server: "RabbitMQ", user, from: withoutPort(name.replace(/ -> .*/, "")) }));
}

async function sessions(admin: Connection, users: string[]): Promise<(Client & { id: number })[]> {
  const [rows] = await admin.query<(RowDataPacket & { id: number; user: string; host: string })[]>(
    "SELECT id AS id, user AS user, host AS host FROM information_schema.processlist WHERE user IN (?)",
    [users],
  );
  return rows.map(({ id, user, host }) => ({ id, server: "MySQL", user, from: withoutPort(host) }));
}

async function redisClients(
  { sentinels, password, sentinelPassword }: NonNullable<Servers["redis"]>,
  user: string,
): Promise<Client[]> {
  const on = async (server: string, address: Address, secret: string): Promise<Client[]> => {
    const list = await redisCommand(address, secret, "CLIENT", "LIST");
    return list
      .split("\n")
      .filter((line) => line.split(" ").includes(`user=${user}`))
      .map((line) => ({ server, user, from: withoutPort(/ addr=(\S+)/.exec(line)?.[1] ?? "") }));
  };
  const lists = await Promise.all([
    primaryOf(sentinels[0] as Address, sentinelPassword).then((primary) => on("Redis", primary, password)),
    ...sentinels.map((sentinel) => on("Sentinel", sentinel, sentinelPassword)),
  ]);
  return lists.flat();
}

const withoutPort = (address: string): string => address.replace(/:\d+$/, "");
