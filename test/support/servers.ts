/** Real servers for tests, started as the local target starts them but without Pulumi. */
import { randomBytes } from "node:crypto";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { assertClusterReady } from "../../infra/clients/cluster.ts";
import { mysqlUrl, url } from "../../infra/base/environment.ts";
import { removeServers } from "../../infra/targets/local/groups.ts";
import { withLock } from "../../infra/supervisor/lock.ts";
import { mysqlServer, type MysqlSpec } from "../../infra/targets/local/mysql.ts";
import { freePorts, LOOPBACK } from "../../infra/targets/local/ports.ts";
import { rabbitmqServers, type RabbitmqSpec } from "../../infra/targets/local/rabbitmq.ts";
import { redisServers, type RedisSpec, startRedis } from "../../infra/targets/local/redis.ts";
import { start, startAll } from "../../infra/supervisor/server.ts";
import { BROKER_VERSION, installTools } from "../../infra/supervisor/tools.ts";
import { Management } from "../../infra/clients/management.ts";
import { choosePlugin, storeEnvironment } from "../../infra/plugins/choose.ts";
import { fingerprint } from "../../infra/plugins/cache.ts";
import { packagePath } from "../../infra/base/package.ts";
import { retry } from "../../infra/base/wait.ts";

// Faults: `stop(server, "SIGKILL")` then `start(server)`; `signal(runningPid(server.dir)!, "SIGSTOP")`.
export { runningPid, signal } from "../../infra/supervisor/processes.ts";
export { start, startAll, stop } from "../../infra/supervisor/server.ts";

export const uniqueName = (prefix = "test") => `${prefix}-${randomBytes(5).toString("hex")}`;
const secret = () => randomBytes(16).toString("hex");
const at = (port: number) => ({ host: LOOPBACK, port });

/** A new folder that goes, with every server in it, when the run ends. */
export const scratchDir = (prefix = "scratch") => mkdtempSync(join(process.env.ONCEMQ_TEST_RUN!, `${prefix}-`));

export const removeWithServers = removeServers;

export interface BrokerOptions {
  nodes?: number;
  /** "community" takes the plugin from the folder in ONCEMQ_COMMUNITY_PLUGIN. */
  plugin?: "bundled" | "community" | "none";
  store?: "khepri" | "mnesia";
  /** "4.3" takes RabbitMQ from the folder in ONCEMQ_RABBITMQ_43, which has its sbin/ and plugins/. */
  series?: "4.2" | "4.3";
  /** Further keys of rabbitmq.conf. */
  extra?: RabbitmqSpec["extra"];
  /** Further variables, for a broker without a plugin. */
  env?: RabbitmqSpec["env"];
}

// Private servers, which a test may kill, freeze and restart. Call `remove()` when done.
export const privateBroker = (options: BrokerOptions = {}) => broker(scratchDir("broker"), options);
export const privateRedis = (size: { replicas: number; sentinels: number }) => redis(scratchDir("redis"), size);
export const privateMysql = () => mysql(scratchDir("mysql"));

// Shared servers, one node each, started on first use. A test keeps to its own vhost, keys and database.
// A changed plugin gets a broker of its own, so that it does not restart one that another checkout is using.
export const sharedBroker = async (plugin: BrokerOptions["plugin"] = "bundled", series?: BrokerOptions["series"]) => {
  const source = plugin === "bundled" ? `-${await fingerprint(packagePath("infra/plugins/bundled"))}` : "";
  return shared(`broker-${plugin}${source}${series === "4.3" ? "-4.3" : ""}`, (dir) => broker(dir, { plugin, series }));
};
export const sharedRedis = () => shared("redis", (dir) => redis(dir, { replicas: 0, sentinels: 1 }));
export const sharedMysql = () => shared("mysql", mysql);

async function shared<T extends { remove: unknown }>(name: string, open: (dir: string) => Promise<T>) {
  const dir = join(process.env.ONCEMQ_TEST_SERVERS ?? process.env.ONCEMQ_TEST_RUN!, name);
  const { remove, ...rest } = await withLock(dir, () => open(dir));
  return rest;
}

/** The ports and passwords of the servers in this folder, chosen once. */
async function remember<T>(dir: string, choose: () => Promise<T>): Promise<T> {
  const file = join(dir, "spec.json");
  mkdirSync(dir, { recursive: true });
  if (!existsSync(file)) writeFileSync(file, JSON.stringify(await choose()));
  return JSON.parse(readFileSync(file, "utf8"));
}

async function broker(dir: string, { nodes = 1, plugin = "bundled", store, series, extra, env }: BrokerOptions) {
  const spec = await remember(dir, async (): Promise<RabbitmqSpec> => {
    const ports = await freePorts(nodes * 4 + 1);
    const port = () => ports.pop()!;
    const community = plugin === "community" ? { path: process.env.ONCEMQ_COMMUNITY_PLUGIN } : undefined;
    return {
      nodes: Array.from({ length: nodes }, () => ({
        amqp: port(),
        management: port(),
        prometheus: port(),
        distribution: port(),
      })),
      epmdPort: port(),
      administrator: { user: "oncemq", password: secret() },
      cookie: secret(),
      extra,
      ...(plugin === "none"
        ? { env: { ...storeEnvironment(store ?? "khepri"), ...env } }
        : // Chosen as for one node, so that a test can show the harm of a cluster that a stack would refuse.
          { plugin: choosePlugin({ plugin, store, community, brokerVersion: BROKER_VERSION, nodes: 1 }) }),
    };
  });
  const tools = {
    ...(await installTools()),
    ...(series === "4.3" && { rabbitmqHome: process.env.ONCEMQ_RABBITMQ_43! }),
  };
  const servers = await rabbitmqServers(dir, spec, tools);
  const managementUrls = spec.nodes.map((node) => url("http", at(node.management), spec.administrator));
  const management = new Management(managementUrls[0]!);
  const whole = () => retry(() => assertClusterReady(management, nodes), { timeoutMs: 180_000 });
  await startAll(servers);
  await whole();
  return {
    spec,
    servers,
    management,
    managementUrls,
    /** One a node, as the administrator, who has every permission on a vhost made through `management`. */
    amqpUrls: (vhost = "/") => spec.nodes.map((node) => url("amqp", at(node.amqp), spec.administrator, vhost)),
    whole,
    remove: () => removeWithServers(dir),
  };
}

async function redis(dir: string, { replicas, sentinels }: { replicas: number; sentinels: number }) {
  const spec = await remember(dir, async (): Promise<RedisSpec> => {
    const ports = await freePorts(1 + replicas + sentinels);
    const sentinelPorts = ports.splice(1 + replicas);
    return { ports: ports as RedisSpec["ports"], sentinelPorts, password: secret(), sentinelPassword: secret() };
  });
  const servers = redisServers(dir, spec, await installTools());
  await startRedis(servers, spec);
  return {
    spec,
    /** The data servers, in the order of `spec.ports`, then the Sentinels. */
    servers,
    /** For `environment()`. */
    access: { sentinels: spec.sentinelPorts.map(at), password: spec.password, sentinelPassword: spec.sentinelPassword },
    remove: () => removeWithServers(dir),
  };
}

async function mysql(dir: string) {
  const spec = await remember(dir, async (): Promise<MysqlSpec> => ({
    port: (await freePorts(1))[0]!,
    administrator: { user: "oncemq", password: secret() },
  }));
  const server = mysqlServer(dir, spec, await installTools());
  await start(server);
  return {
    spec,
    server,
    url: (database?: string) => mysqlUrl({ address: at(spec.port), login: spec.administrator, database }),
    remove: () => removeWithServers(dir),
  };
}
