import { type Address, SENTINEL_NAME } from "../base/environment.ts";
import { appUserRules, defaultUserRules, type Isolation, type RedisRole } from "./redis-users.ts";

interface Listener {
  bind: string;
  /** How the others reach this server: an address, or a host name that outlives the address. */
  self: Address;
  isolation?: Isolation;
}

export interface RedisConfig extends Listener {
  password: string;
  /** Whom a replica follows. */
  primary?: Address;
  maxMemoryBytes?: number;
}

export interface SentinelConfig extends Listener {
  password: string;
  sentinelPassword: string;
  primary: Address;
  sentinels: number;
}

/** An evicted record would let a duplicate run, so a full Redis refuses writes instead. */
export const EVICTION_POLICY = "noeviction";

export function redisConf({ bind, self, password, primary, maxMemoryBytes = 0, isolation }: RedisConfig): string {
  return lines([
    `bind ${bind}`,
    `port ${self.port}`,
    `replica-announce-ip ${self.host}`,
    `requirepass ${quote(password)}`,
    `masterauth ${quote(password)}`,
    "appendonly yes",
    "appendfsync everysec",
    'save ""',
    `maxmemory ${maxMemoryBytes}`,
    `maxmemory-policy ${EVICTION_POLICY}`,
    "repl-diskless-sync-delay 0",
    ...(primary ? [`replicaof ${primary.host} ${primary.port}`] : []),
    ...users("redis", password, isolation),
  ]);
}

export function sentinelConf({
  bind,
  self,
  password,
  sentinelPassword,
  primary,
  sentinels,
  isolation,
}: SentinelConfig): string {
  return lines([
    `bind ${bind}`,
    `port ${self.port}`,
    `requirepass ${quote(sentinelPassword)}`,
    "sentinel resolve-hostnames yes",
    "sentinel announce-hostnames yes",
    `sentinel announce-ip ${self.host}`,
    `sentinel monitor ${SENTINEL_NAME} ${primary.host} ${primary.port} ${Math.floor(sentinels / 2) + 1}`,
    `sentinel auth-pass ${SENTINEL_NAME} ${quote(password)}`,
    `sentinel down-after-milliseconds ${SENTINEL_NAME} 5000`,
    `sentinel failover-timeout ${SENTINEL_NAME} 10000`,
    ...users("sentinel", sentinelPassword, isolation),
  ]);
}

function users(role: RedisRole, password: string, isolation: Isolation | undefined): string[] {
  if (!isolation) return [];
  const all = [...defaultUserRules(role, password, isolation), ...appUserRules(role, isolation)];
  return all.map((rules) => `user ${quoted(rules)}`);
}

/** Arguments as a configuration file and redis-cli read them. */
export function quoted(words: string[]): string {
  return words.map(quote).join(" ");
}

function lines(directives: string[]): string {
  // Redis would otherwise overwrite its environment, by which the local target knows its own processes.
  return [...directives, "set-proc-title no", ""].join("\n");
}

function quote(text: string): string {
  return `"${text.replace(/["\\\n\r]/g, (c) => `\\x${c.charCodeAt(0).toString(16).padStart(2, "0")}`)}"`;
}
