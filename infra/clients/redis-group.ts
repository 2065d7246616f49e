import { Redis } from "ioredis";
import { type Address, SENTINEL_NAME } from "../base/environment.ts";

/** Sends one command to one server, on a new connection. */
export async function redisCommand<T = string>(
  { host, port }: Address,
  password: string,
  ...command: [string, ...string[]]
): Promise<T> {
  const client = new Redis({
    host,
    port,
    password,
    lazyConnect: true,
    retryStrategy: null,
    enableReadyCheck: false,
    commandTimeout: 5000,
  });
  // The rejected promise says only that the connection closed. The error event has the cause.
  let reason: Error | undefined;
  client.on("error", (error: Error) => (reason ??= error));
  try {
    await client.connect();
    return (await client.call(...command)) as T;
  } catch (error) {
    throw new Error(`Redis at ${host}:${port}: ${(reason ?? (error as Error)).message}`, { cause: error });
  } finally {
    client.disconnect();
  }
}

/** The address of the primary, according to this Sentinel. */
export async function primaryOf(sentinel: Address, password: string): Promise<Address> {
  const command = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", SENTINEL_NAME] as const;
  const [host, port] = await redisCommand<[string, string]>(sentinel, password, ...command);
  return { host, port: Number(port) };
}

/** Throws unless this Sentinel could lead a failover: it has a quorum, and knows its peers and the replicas. */
export async function assertSentinelReady(
  sentinel: Address,
  password: string,
  expected: { replicas: number; sentinels: number },
): Promise<void> {
  await redisCommand(sentinel, password, "SENTINEL", "CKQUORUM", SENTINEL_NAME);
  const info = await redisCommand(sentinel, password, "INFO", "sentinel");
  const [, status, replicas, sentinels] = /status=(\w+),.*slaves=(\d+),sentinels=(\d+)/.exec(info) ?? [];
  if (status !== "ok" || Number(replicas) < expected.replicas || Number(sentinels) < expected.sentinels) {
    throw new Error(
      `The Sentinel at ${sentinel.host}:${sentinel.port} sees its primary as "${status}", ` +
        `${replicas} of ${expected.replicas} replicas and ${sentinels} of ${expected.sentinels} Sentinels.`,
    );
  }
}

/** Throws unless the server is a primary with no eviction, an append-only file, and its replicas online. */
export async function assertReplicating(primary: Address, password: string, replicas: number): Promise<void> {
  const info = await redisCommand(primary, password, "INFO");
  const online = info.match(/^slave\d+:.*state=online/gm)?.length ?? 0;
  const problems = [
    !info.includes("role:master") && "is not the primary",
    online < replicas && `has ${online} of ${replicas} replicas online`,
    !info.includes("aof_enabled:1") && "keeps no append-only file, so a restart loses its records",
    !info.includes("maxmemory_policy:noeviction") && "evicts keys, which lets duplicates run",
  ].filter(Boolean);
  if (problems.length > 0) throw new Error(`Redis at ${primary.host}:${primary.port} ${problems.join(", and ")}.`);
}
