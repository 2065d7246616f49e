import { randomBytes } from "node:crypto";
import { INBOX_TABLE_SQL } from "../../consumer-kit/stores/mysql/tables.ts";
import { type Environment, environment } from "../../infra/base/environment.ts";
import { brokerVersion } from "../../infra/clients/cluster.ts";
import { SCRATCH } from "../../infra/clients/live.ts";
import { api } from "../../infra/clients/management.ts";
import { manifest } from "../../infra/base/manifest.ts";
import type { StackOutputs } from "../../infra/base/outputs.ts";
import { compileFor } from "../../topology/compile.ts";
import type { Topology } from "../../topology/schema.ts";
import { managementOf, withMysql } from "../support/clients.ts";

/**
 * Runs `work` on a temporary vhost with this topology and a temporary database with an inbox, and then removes both.
 * A test workload therefore touches none of the stack's real messages or rows.
 */
export async function withScratch<T>(
  outputs: StackOutputs,
  template: Topology,
  work: (environment: Environment, topology: Topology) => Promise<T>,
): Promise<T> {
  const { rabbitmq, redis, mysql } = outputs.servers;
  if (!mysql) throw new Error("This needs MySQL, which the stack does not have.");
  const id = randomBytes(6).toString("hex");
  const [vhost, database] = [`${SCRATCH}${id}`, `oncemq_scratch_${id}`];
  const topology = { ...template, vhost };
  const scratch = environment({
    rabbitmq: { ...rabbitmq, vhost },
    redis,
    mysql: { ...mysql, database },
    manifest: manifest(topology, undefined),
  });
  const management = managementOf(outputs.environment);
  try {
    const { exchanges, queues, bindings } = compileFor(topology, await brokerVersion(management));
    await management.put(api`vhosts/${vhost}`);
    await management.send("POST", "definitions", { exchanges, queues, bindings });
    await withMysql(outputs.environment, (admin) => admin.query("CREATE DATABASE ??", [database]));
    await withMysql(scratch, (connection) => connection.query(INBOX_TABLE_SQL));
    return await work(scratch, topology);
  } finally {
    await management.delete(api`vhosts/${vhost}`);
    await withMysql(outputs.environment, (admin) => admin.query("DROP DATABASE IF EXISTS ??", [database]));
  }
}
