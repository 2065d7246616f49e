import amqplib, { type GetMessage, type Options } from "amqplib";
import { Redis } from "ioredis";
import { createPool } from "mysql2/promise";
import { afterAll, expect, onTestFinished } from "vitest";
import { connect, type ConnectOptions, INBOX_TABLE_SQL, type OutcomeEvent } from "../../../../consumer-kit/index.ts";
import { environment } from "../../../../infra/base/environment.ts";
import { runSql } from "../../../../infra/targets/local/mysql.ts";
import { api } from "../../../../infra/clients/management.ts";
import { manifest } from "../../../../infra/base/manifest.ts";
import { compile, defineTopology, type Topology } from "../../../../topology/index.ts";
import { declare } from "../../../support/declare.ts";
import { sharedBroker, sharedMysql, sharedRedis, uniqueName } from "../../../support/servers.ts";

export interface Servers {
  broker?: Awaited<ReturnType<typeof sharedBroker>>;
  redis?: Awaited<ReturnType<typeof sharedRedis>>;
  mysql?: Awaited<ReturnType<typeof sharedMysql>>;
}

const at = (port: number) => ({ host: "127.0.0.1", port });

/** A vhost and a database for one test file. Call it at the top level; each test adds its own objects. */
export async function openStack(servers: Servers = {}) {
  const [broker, redisGroup, mysql] = await Promise.all([
    servers.broker ?? sharedBroker(),
    servers.redis ?? sharedRedis(),
    servers.mysql ?? sharedMysql(),
  ]);
  const vhost = uniqueName("kit");
  const { management } = broker;
  await management.put(api`vhosts/${vhost}`);
  await runSql(mysql.spec, [
    `CREATE DATABASE \`${vhost}\``,
    `USE \`${vhost}\``,
    INBOX_TABLE_SQL,
    // No unique key, so that a repeat shows as a second row.
    "CREATE TABLE effects (n SERIAL, queue VARCHAR(64), id VARCHAR(255) COLLATE utf8mb4_0900_bin)",
  ]);
  const pool = createPool({ uri: mysql.url(vhost) });
  const redis = new Redis({ ...at(redisGroup.spec.ports[0]), password: redisGroup.spec.password, lazyConnect: true });
  redis.on("error", () => {});
  const amqp = await amqplib.connect(broker.amqpUrls(vhost)[0]!, { noDelay: true, recovery: { maxDelay: 500 } });
  amqp.on("error", () => {});

  afterAll(async () => {
    redis.disconnect();
    await Promise.all([amqp.close(), pool.end()]);
    if (!servers.broker) await management.delete(api`vhosts/${vhost}`);
    if (!servers.mysql) await runSql(mysql.spec, [`DROP DATABASE \`${vhost}\``]);
  });

  async function withChannel<T>(use: (channel: amqplib.ConfirmChannel) => Promise<T>) {
    const channel = (await amqp.createConfirmChannel()).on("error", () => {});
    try {
      return await use(channel);
    } finally {
      await channel.close().catch(() => {});
    }
  }

  /** Ready messages. Close the consumer first to count the unacknowledged ones too. */
  const depth = (queue: string) => withChannel(async (channel) => (await channel.checkQueue(queue)).messageCount);

  /** Waits for `count` messages, and removes them. */
  async function take(queue: string, count = 1) {
    await expect.poll(() => depth(queue)).toBeGreaterThanOrEqual(count);
    return withChannel(async (channel) => {
      const messages: GetMessage[] = [];
      while (messages.length < count) messages.push((await channel.get(queue, { noAck: true })) as GetMessage);
      return messages;
    });
  }

  /** Declares a topology in this vhost, and returns what an app needs to use it. */
  async function deploy(input: object, app?: string) {
    const topology: Topology = defineTopology({ ...input, vhost });
    return use(topology, app, await declare(management, compile(topology)).then(() => broker.spec.administrator));
  }

  function use(topology: Topology, app: string | undefined, login: { user: string; password: string }) {
    const env = environment({
      rabbitmq: { nodes: broker.spec.nodes.map((node) => at(node.amqp)), login, vhost },
      redis: redisGroup.access,
      mysql: { address: at(mysql.spec.port), login: mysql.spec.administrator, database: vhost },
      manifest: manifest(topology, undefined, app),
    });
    return { topology, env, kit: (options?: ConnectOptions) => watchedKit({ env, ...options }) };
  }

  /** An exchange and a queue of one name, for one test. */
  async function line(settings: object = {}, exchangeSettings: object = {}) {
    const name = uniqueName("q");
    const deployed = await deploy({
      exchanges: { [name]: { type: "topic", ...exchangeSettings } },
      queues: { [name]: { bind: { [name]: "go.#" }, ...settings } },
    });
    return {
      ...deployed,
      name,
      parked: `${name}.parked`,
      /** Publishes as another client would: with no broker key, so every copy is stored. */
      send: (...messages: (Options.Publish & { body?: unknown })[]) =>
        withChannel(async (channel) => {
          for (const { body = {}, ...options } of messages) {
            const content = Buffer.isBuffer(body) ? body : Buffer.from(JSON.stringify(body));
            channel.publish(name, "go", content, { persistent: true, ...options });
          }
          await channel.waitForConfirms();
        }),
      effect: (tx: { execute: any }, id: unknown) =>
        tx.execute("INSERT INTO effects (queue, id) VALUES (?, ?)", [name, id]),
      effects: async () =>
        (await rows("SELECT id FROM effects WHERE queue = ? ORDER BY id", [name])).map(({ id }) => id),
    };
  }

  const rows = async (sql: string, values?: unknown[]) => (await pool.query(sql, values))[0] as any[];

  return { broker, redisGroup, mysql, vhost, amqp, pool, redis, rows, withChannel, depth, take, deploy, use, line };
}

/** A kit that records its events, and closes with the test. */
export async function watchedKit(options: ConnectOptions) {
  const kit = await connect(options);
  onTestFinished(() => kit.close({ timeoutMs: 1000 }));
  const seen = { outcomes: [] as OutcomeEvent[], problems: [] as string[], storeErrors: [] as string[], leasesLost: 0 };
  kit.on("outcome", (event) => seen.outcomes.push(event));
  kit.on("problem", ({ message }) => seen.problems.push(message));
  kit.on("storeError", ({ error }) => seen.storeErrors.push(error.message));
  kit.on("leaseLost", () => seen.leasesLost++);
  const final = () => seen.outcomes.filter(({ status }) => status !== "busy").map(label);
  return Object.assign(kit, {
    seen,
    labels: () => seen.outcomes.map(label),
    /** Waits until `count` deliveries are settled, and returns their outcomes in order. */
    async settled(count: number) {
      await expect.poll(() => final().length).toBeGreaterThanOrEqual(count);
      return final();
    },
  });
}

export function label(event: OutcomeEvent) {
  return [event.status, "layer" in event ? event.layer : "reason" in event ? event.reason : []].flat().join(":");
}

export function tally(items: string[]) {
  const counts: Record<string, number> = {};
  for (const item of items) counts[item] = (counts[item] ?? 0) + 1;
  return counts;
}

/** A promise that the test resolves. */
export function gate() {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { open, opened };
}

export const ids = (count: number, prefix = "m") =>
  Array.from({ length: count }, (_, i) => `${prefix}${String(i).padStart(4, "0")}`);
export const withIds = (...messageIds: string[]) => messageIds.map((messageId) => ({ messageId }));
