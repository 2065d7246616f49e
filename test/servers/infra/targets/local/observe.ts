/** What a stack leaves on this machine and in its servers, seen from outside. */
import { readdirSync, readlinkSync } from "node:fs";
import { join } from "node:path";
import { connect } from "amqplib";
import { Redis } from "ioredis";
import { processesUnder, readOrEmpty } from "../../../../../infra/supervisor/processes.ts";
import { withMysql } from "../../../../../operations/support/clients.ts";
import type { Project } from "../../../../support/project.ts";

export const serverDir = (project: Project, ...path: string[]) => join(project.dir, ".oncemq/servers/local", ...path);

export const processesOf = (project: Project) => processesUnder(project.dir).sort();

export const filesUnder = (dir: string) =>
  readdirSync(dir, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name));

export const commandLines = () => readdirSync("/proc").map((pid) => readOrEmpty(`/proc/${pid}/cmdline`));

/** The local addresses, as /proc/net writes them, on which these processes accept TCP connections. */
export function listeningAddresses(pids: number[]) {
  const open = pids.flatMap((pid) =>
    readdirSync(`/proc/${pid}/fd`).map((fd) => {
      try {
        return readlinkSync(`/proc/${pid}/fd/${fd}`);
      } catch {
        return "closed since";
      }
    }),
  );
  return ["tcp", "tcp6"]
    .flatMap((table) => readOrEmpty(`/proc/net/${table}`).split("\n"))
    .map((line) => line.trim().split(/\s+/))
    .filter((fields) => fields[3] === "0A" && open.includes(`socket:[${fields[9]}]`))
    .map((fields) => fields[1]!.split(":")[0]);
}

export async function onChannel<T>(url: string, work: (channel: import("amqplib").ConfirmChannel) => Promise<T>) {
  const connection = (await connect(url)).on("error", () => undefined);
  try {
    return await work((await connection.createConfirmChannel()).on("error", () => undefined));
  } finally {
    await connection.close().catch(() => undefined);
  }
}

export async function onRedis<T>(env: Record<string, string>, work: (redis: Redis) => Promise<T>) {
  const redis = new Redis({
    sentinels: env.REDIS_SENTINELS!.split(",").map((address) => ({
      host: address.split(":")[0],
      port: Number(address.split(":")[1]),
    })),
    name: env.REDIS_SENTINEL_NAME,
    password: env.REDIS_PASSWORD,
    sentinelPassword: env.REDIS_SENTINEL_PASSWORD,
  });
  return work(redis).finally(() => redis.disconnect());
}

export const firstNode = (env: Record<string, string>) => env.AMQP_URLS!.split(",")[0]!;

/** Puts one thing in each server. */
export async function storeData(env: Record<string, string>, queue: string) {
  await onChannel(firstNode(env), async (channel) => {
    channel.sendToQueue(queue, Buffer.from("kept"), { persistent: true });
    await channel.waitForConfirms();
  });
  await onRedis(env, async (redis) => {
    await redis.set("kept", "kept");
    await redis.call("WAITAOF", 1, 0, 0);
  });
  await withMysql(env, async (mysql) => {
    await mysql.query("CREATE DATABASE kept");
    await mysql.query("CREATE TABLE kept.kept AS SELECT 'kept' AS text");
  });
}

export async function storedData(env: Record<string, string>, queue: string) {
  const message = await onChannel(firstNode(env), (channel) => channel.get(queue));
  const [[row]] = await withMysql(env, (mysql) => mysql.query<any[]>("SELECT text FROM kept.kept"));
  return {
    rabbitmq: message && String(message.content),
    redis: await onRedis(env, (r) => r.get("kept")),
    mysql: row.text,
  };
}

export const ALL_KEPT = { rabbitmq: "kept", redis: "kept", mysql: "kept" };
