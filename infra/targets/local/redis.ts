import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { redisConf, sentinelConf } from "../../config/redis.ts";
import { APP_USER_PREFIX, appUserRules } from "../../config/redis-users.ts";
import { setUsers } from "../../clients/redis-users.ts";
import type { RedisIsolation } from "../../base/target.ts";
import type { Address } from "../../base/environment.ts";
import { redisCommand, assertReplicating, assertSentinelReady, primaryOf } from "../../clients/redis-group.ts";
import { retry } from "../../base/wait.ts";
import { LOOPBACK } from "./ports.ts";
import { readOrEmpty } from "../../supervisor/processes.ts";
import { type Server, startAll } from "../../supervisor/server.ts";
import type { Tools } from "../../supervisor/tools.ts";

export interface RedisSpec {
  /** The first is the primary until a failover. */
  ports: [number, ...number[]];
  sentinelPorts: number[];
  password: string;
  sentinelPassword: string;
  isolation?: RedisIsolation;
}

/** The lines in which Redis and Sentinel record the current primary when they rewrite their configuration. */
const FAILOVER_STATE = /^(replicaof|sentinel (monitor|myid|known-\w+|\w+-epoch)) /;

const at = (port: number): Address => ({ host: LOOPBACK, port });

/** The data servers, then the Sentinels. */
export function redisServers(root: string, spec: RedisSpec, { bin }: Tools): Server[] {
  const { ports, sentinelPorts, password, sentinelPassword } = spec;
  const primary = at(ports[0]);

  const server = (
    name: string,
    program: string,
    conf: (isolation?: RedisIsolation) => string,
    probe: Server["probe"],
  ): Server => {
    const dir = join(root, name);
    const live = join(dir, "live.conf");
    return {
      name,
      dir,
      command: [join(bin, program), live],
      env: {},
      // A change to this file restarts the server. The apps' users are left out, as `startRedis` changes them without one.
      files: { "initial.conf": conf(spec.isolation && { ...spec.isolation, users: [] }) },
      prepare: () => writeFileSync(live, keepFailoverState(conf(spec.isolation), readOrEmpty(live)), { mode: 0o600 }),
      probe,
    };
  };

  return [
    ...ports.map((port, index) => {
      const conf = (isolation?: RedisIsolation): string =>
        redisConf({ bind: LOOPBACK, self: at(port), password, primary: index > 0 ? primary : undefined, isolation });
      return server(`redis-${index + 1}`, "redis-server", conf, () => redisCommand(at(port), password, "PING"));
    }),
    ...sentinelPorts.map((port, index) => {
      const sentinels = sentinelPorts.length;
      const conf = (isolation?: RedisIsolation): string =>
        sentinelConf({ bind: LOOPBACK, self: at(port), password, sentinelPassword, primary, sentinels, isolation });
      return server(`sentinel-${index + 1}`, "redis-sentinel", conf, () =>
        redisCommand(at(port), sentinelPassword, "PING"),
      );
    }),
  ];
}

/** Starts the group, and waits until it could fail over. */
export async function startRedis(servers: Server[], spec: RedisSpec): Promise<void> {
  const { ports, sentinelPorts, password, sentinelPassword, isolation } = spec;
  await startAll(servers.slice(0, ports.length));
  await startAll(servers.slice(ports.length));
  if (isolation) {
    const [data, sentinel] = [appUserRules("redis", isolation), appUserRules("sentinel", isolation)];
    for (const port of ports) await setUsers(at(port), password, APP_USER_PREFIX, data);
    for (const port of sentinelPorts) await setUsers(at(port), sentinelPassword, APP_USER_PREFIX, sentinel);
  }
  const expected = { replicas: ports.length - 1, sentinels: sentinelPorts.length };
  for (const sentinel of sentinelPorts.map(at)) {
    const ready = async (): Promise<void> => {
      await assertSentinelReady(sentinel, sentinelPassword, expected);
      await assertReplicating(await primaryOf(sentinel, sentinelPassword), password, expected.replicas);
    };
    await retry(ready, { timeoutMs: 120_000 });
  }
}

function keepFailoverState(conf: string, previous: string): string {
  if (!previous) return conf;
  const own = conf.split("\n").filter((line) => !FAILOVER_STATE.test(line));
  return [...own, ...previous.split("\n").filter((line) => FAILOVER_STATE.test(line)), ""].join("\n");
}
