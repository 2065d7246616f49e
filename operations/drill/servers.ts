import { assertClusterReady } from "../../infra/clients/cluster.ts";
import type { Address } from "../../infra/base/environment.ts";
import { groupServers, savedGroup } from "../../infra/targets/local/groups.ts";
import { LOOPBACK } from "../../infra/targets/local/ports.ts";
import { runningPid } from "../../infra/supervisor/processes.ts";
import { type RedisSpec, startRedis } from "../../infra/targets/local/redis.ts";
import { type Server, start } from "../../infra/supervisor/server.ts";
import { api, type Management } from "../../infra/clients/management.ts";
import { redisCommand, primaryOf } from "../../infra/clients/redis-group.ts";
import { retry } from "../../infra/base/wait.ts";

const PATIENCE = { timeoutMs: 120_000 };
const DELETE_BY_PATTERN = "for _, key in ipairs(redis.call('KEYS', ARGV[1])) do redis.call('DEL', key) end";

/** A local stack's server processes: finding the one to strike, and bringing it back. */
export class LocalServers {
  private constructor(
    private readonly management: Management,
    readonly brokers: Server[],
    private readonly redis: Server[],
    private readonly redisSpec: RedisSpec,
    readonly mysql: Server,
  ) {}

  /** Throws unless every server runs. */
  static async open(stack: string, management: Management): Promise<LocalServers> {
    const redisSpec = await savedGroup(stack, "redis");
    const brokers = await groupServers(await savedGroup(stack, "rabbitmq"));
    const redis = await groupServers(redisSpec);
    const mysql = await groupServers(await savedGroup(stack, "mysql"));
    const down = [...brokers, ...redis, ...mysql].filter(({ dir }) => runningPid(dir) === undefined);
    if (down.length > 0) {
      throw new Error(
        `The drill needs every server, but ${down.map(({ name }) => name).join(", ")} is down. Run "oncemq up".`,
      );
    }
    return new LocalServers(management, brokers, redis, redisSpec, mysql[0] as Server);
  }

  /** The node that holds a classic queue, or leads a quorum queue. */
  nodeOf(vhost: string, queue: string): Promise<Server> {
    return retry(async () => {
      const { node } = await this.management.get<{ node: string }>(api`queues/${vhost}/${queue}?disable_stats=true`);
      const server = this.brokers.find(({ env }) => env.RABBITMQ_NODENAME === node);
      if (!server) throw new Error(`Queue "${queue}" is on node "${node}", which is not one of this stack.`);
      return server;
    }, PATIENCE);
  }

  async restoreBroker(server: Server): Promise<void> {
    await start(server);
    await retry(() => assertClusterReady(this.management, this.brokers.length), PATIENCE);
  }

  async redisPrimary(): Promise<Server> {
    return this.redis[this.redisSpec.ports.indexOf((await this.#primary()).port)] as Server;
  }

  /** Waits for a replica to take over, if there is one. */
  async redisFailover(killed: Server): Promise<void> {
    if (this.redisSpec.ports.length === 1) return;
    await retry(async () => {
      if ((await this.redisPrimary()) === killed) throw new Error("The Sentinels did not replace the Redis primary.");
    }, PATIENCE);
  }

  /** Starts the servers that are down, and waits until the group could fail over again. */
  restoreRedis(): Promise<void> {
    return startRedis(this.redis, this.redisSpec);
  }

  /** To this vhost's consumers, the same as FLUSHALL: all their records go in one step. Other records stay. */
  flushRedis(vhost: string): Promise<void> {
    return retry(async () => {
      const [primary, { password }] = [await this.#primary(), this.redisSpec];
      await redisCommand(primary, password, "EVAL", DELETE_BY_PATTERN, "0", `oncemq:${vhost}/*`);
    }, PATIENCE);
  }

  #primary(): Promise<Address> {
    const { sentinelPorts, sentinelPassword } = this.redisSpec;
    return primaryOf({ host: LOOPBACK, port: sentinelPorts[0] as number }, sentinelPassword);
  }
}
