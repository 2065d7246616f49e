import type { RowDataPacket } from "mysql2/promise";
import { TRIAL_INSERT_SQL } from "../../consumer-kit/stores/mysql/inbox.ts";
import { assertClusterReady } from "../../infra/clients/cluster.ts";
import { drift } from "../../infra/change/drift.ts";
import { vhostOf } from "../../infra/change/change.ts";
import { unknownLimits } from "../../infra/change/limits.ts";
import type { Address, Environment } from "../../infra/base/environment.ts";
import { liveObjects } from "../../infra/clients/live.ts";
import { declaredObjects, type StackOutputs, storedManifest } from "../../infra/base/outputs.ts";
import { assertReplicating, assertSentinelReady, primaryOf } from "../../infra/clients/redis-group.ts";
import type { Servers } from "../../infra/base/target.ts";
import { type BrokerObjects, DEDUPLICATION } from "../../topology/broker-objects.ts";
import { isGate } from "../../topology/gates.ts";
import { managementOf, withMysql } from "../support/clients.ts";
import { verifyDedupExchange, verifyDedupQueue, verifyGate } from "./deduplication.ts";
import { verifyRedisUsers } from "./redis-users.ts";

type Redis = NonNullable<Servers["redis"]>;

export interface Verdict {
  check: string;
  passed: boolean;
  /** What was seen, or what is wrong. */
  detail: string;
}

/** Tries every promise that the servers make. One failure does not keep the other checks from running. */
export function verify(outputs: StackOutputs): Promise<Verdict[]> {
  const { environment, servers, apps } = outputs;
  const objects = declaredObjects(outputs);
  // A broker of someone else's need not have a plugin when the topology asks for none.
  const deduplicates = JSON.stringify(objects).includes(DEDUPLICATION) || outputs.plugin !== "none";
  const { redis } = servers;
  const checks: Record<string, (() => Promise<string>) | false | undefined> = {
    "RabbitMQ cluster": async () => {
      await assertClusterReady(managementOf(environment), servers.rabbitmq.nodes.length);
      return `${servers.rabbitmq.nodes.length} nodes run`;
    },
    "Dedup queue": deduplicates && (() => verifyDedupQueue(environment)),
    "Dedup exchange": deduplicates && (() => verifyDedupExchange(environment)),
    // A gate cannot expire, so a killed run would leave one on a broker that may otherwise have none.
    Gate: objects.queues.some(isGate) && (() => verifyGate(environment)),
    Topology: () => verifyTopology(outputs, objects),
    "Redis Sentinel": redis && (() => verifySentinels(redis)),
    "Redis replication": redis && (() => verifyReplication(redis)),
    "Redis users":
      redis && Object.values(apps).some((app) => app.REDIS_USERNAME) && (() => verifyRedisUsers(redis, apps)),
    MySQL: servers.mysql && (() => verifyMysql(environment, apps)),
  };
  const verdicts = Object.entries(checks).flatMap(([check, run]) =>
    run
      ? run().then(
          (detail) => ({ check, passed: true, detail }),
          (error: Error) => ({ check, passed: false, detail: error.message }),
        )
      : [],
  );
  return Promise.all(verdicts);
}

async function verifyTopology(outputs: StackOutputs, objects: BrokerObjects): Promise<string> {
  const management = managementOf(outputs.environment);
  const live = await liveObjects(management, vhostOf(objects));
  const problems = [
    ...drift(objects, live).flatMap(({ state, message }) => (state === "extra" ? [] : message)),
    ...(await unknownLimits(management, objects, storedManifest(outputs), live.queues)),
  ];
  if (problems.length > 0) throw new Error(problems.join(" "));
  return `${objects.queues.length} queues, ${objects.exchanges.length} exchanges and ${objects.bindings.length} bindings are as declared`;
}

async function verifySentinels({ sentinels, sentinelPassword, replicas = 0 }: Redis): Promise<string> {
  const primaries = new Set<string>();
  for (const sentinel of sentinels) {
    await assertSentinelReady(sentinel, sentinelPassword, { replicas, sentinels: sentinels.length });
    const { host, port } = await primaryOf(sentinel, sentinelPassword);
    primaries.add(`${host}:${port}`);
  }
  if (primaries.size > 1) throw new Error(`The Sentinels name different primaries: ${[...primaries].join(", ")}.`);
  return `${sentinels.length} Sentinels have a quorum and agree on ${[...primaries].join()}`;
}

async function verifyReplication({ sentinels, sentinelPassword, password, replicas = 0 }: Redis): Promise<string> {
  await assertReplicating(await primaryOf(sentinels[0] as Address, sentinelPassword), password, replicas);
  return `${replicas} replicas are online, with an append-only file and no eviction`;
}

async function verifyMysql(administrator: Environment, apps: Record<string, Environment>): Promise<string> {
  const version = await withMysql(administrator, async (connection) => {
    const [[row]] = await connection.query<RowDataPacket[]>(
      "SELECT VERSION() AS version, @@innodb_flush_log_at_trx_commit AS flush",
    );
    if (row?.flush !== 1)
      throw new Error(
        "innodb_flush_log_at_trx_commit is not 1, so a crash can lose a commit whose message was acknowledged.",
      );
    return row.version as string;
  });
  for (const [app, environment] of Object.entries(apps)) {
    await withMysql(environment, async (connection) => {
      await connection.beginTransaction();
      await connection.query(TRIAL_INSERT_SQL);
      await connection.rollback();
    }).catch((cause: Error) => {
      throw new Error(`The app "${app}" cannot write to its inbox: ${cause.message}`, { cause });
    });
  }
  return `${version}; ${Object.keys(apps).length} apps can write to their inbox`;
}
