/** Servers with the shipped configuration, one plain classic queue on them, and clients that all contenders share. */
import { createClient } from "@redis/client";
import amqp, { type ChannelModel, type ConfirmChannel } from "amqplib";
import { createPool, type Pool } from "mysql2/promise";
import { connect, INBOX_TABLE_SQL, type Kit } from "../consumer-kit/index.ts";
import { environment } from "../infra/base/environment.ts";
import { LOOPBACK } from "../infra/targets/local/ports.ts";
import { runSql } from "../infra/targets/local/mysql.ts";
import { manifest } from "../infra/base/manifest.ts";
import { declare } from "../test/support/declare.ts";
import { privateBroker, privateMysql, privateRedis } from "../test/support/servers.ts";
import { compile, defineTopology } from "../topology/index.ts";
import type { Broker } from "./plugin.ts";

export const [EXCHANGE, QUEUE] = ["orders", "payments"];
export const PREFETCH = 500;

export interface Payment {
  id: string;
  amount: number;
  padding: string;
}

/** 256 bytes as JSON, given a UUID. */
export const payment = (id: string): Payment => ({ id, amount: 100, padding: "x".repeat(185) });

export interface Workbench {
  broker: Broker;
  kit: Kit;
  connection: ChannelModel;
  /** On a connection of its own, as the kit's publisher is. */
  channel: ConfirmChannel;
  redis: ReturnType<typeof createClient>;
  pool: Pool;
  /** What the kit was connected with. It names no MySQL. */
  env: Record<string, string>;
  mysqlUrl: string;
}

const topology = defineTopology({
  vhost: "bench",
  exchanges: { [EXCHANGE]: { type: "direct" } },
  queues: { [QUEUE]: { bind: { [EXCHANGE]: QUEUE } } },
});

export async function withWorkbench<T>(work: (bench: Workbench) => Promise<T>): Promise<T> {
  const [broker, group, mysql] = await Promise.all([
    privateBroker(),
    privateRedis({ replicas: 2, sentinels: 3 }),
    privateMysql(),
  ]);
  await declare(broker.management, compile(topology));
  await runSql(mysql.spec, [
    "CREATE DATABASE bench",
    "USE bench",
    INBOX_TABLE_SQL,
    "CREATE TABLE processed (id CHAR(36) CHARACTER SET ascii PRIMARY KEY)",
    "CREATE TABLE ledger (n BIGINT AUTO_INCREMENT PRIMARY KEY, id CHAR(36) NOT NULL, amount INT NOT NULL)",
  ]);

  const nodes = broker.spec.nodes.map(({ amqp: port }) => ({ host: LOOPBACK, port }));
  const env = environment({
    rabbitmq: { nodes, login: broker.spec.administrator, vhost: topology.vhost },
    redis: group.access,
    manifest: manifest(topology, "bundled"),
  });
  const pool = createPool({ uri: mysql.url("bench"), connectionLimit: 16 });
  const kit = await connect({ env, mysql: pool });
  const open = (): Promise<ChannelModel> => amqp.connect(env.AMQP_URLS as string, { noDelay: true });
  const [connection, publishing] = [await open(), await open()];
  const redis = createClient({ socket: { host: LOOPBACK, port: group.spec.ports[0] }, password: group.spec.password });
  await redis.connect();
  try {
    const channel = await publishing.createConfirmChannel();
    return await work({
      broker: brokerAccess(broker),
      kit,
      connection,
      channel,
      redis,
      pool,
      env,
      mysqlUrl: mysql.url(),
    } as Workbench);
  } finally {
    await Promise.all([kit.close(), connection.close(), publishing.close(), redis.close()]);
    await pool.end();
    await Promise.all([broker.remove(), group.remove(), mysql.remove()]);
  }
}

export async function withCluster<T>(work: (broker: Broker) => Promise<T>): Promise<T> {
  const cluster = await privateBroker({ nodes: 3 });
  return work(brokerAccess(cluster)).finally(cluster.remove);
}

function brokerAccess({ amqpUrls, managementUrls }: Awaited<ReturnType<typeof privateBroker>>): Broker {
  return { amqpUrls: amqpUrls(), managementUrl: managementUrls[0] as string };
}

/** Queues a payment for each id. */
export async function fill({ channel }: Workbench, ids: string[]): Promise<void> {
  for (const [index, id] of ids.entries()) {
    channel.publish(EXCHANGE, QUEUE, Buffer.from(JSON.stringify(payment(id))), { persistent: true, messageId: id });
    if (index % 5000 === 4999) await channel.waitForConfirms();
  }
  await channel.waitForConfirms();
}
