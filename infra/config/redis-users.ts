/** The apps' users on the Redis servers and the Sentinels. Redis replicates no user, so each server is told. */
import { hash } from "node:crypto";
import type { RedisNames } from "../../consumer-kit/core/manifest.ts";
import { FENCE_KEY, fenceKey } from "../../consumer-kit/core/records.ts";
import type { RedisIsolation } from "../base/target.ts";

export type RedisRole = "redis" | "sentinel";

export interface Isolation extends RedisIsolation {
  /** False for a Redis before 8.4, which refuses a rule that names MSETEX. The kit does without that command. */
  msetex?: boolean;
}

/** Every user with this prefix is the stack's, and is deleted unless an app has it. */
export const APP_USER_PREFIX = "app.";

const CONNECTION = ["auth", "hello", "ping", "info", "role", "client|setname", "client|setinfo"];

const COMMANDS: Record<RedisRole, string[]> = {
  redis: [
    ...CONNECTION,
    ...["quit", "eval", "evalsha", "script|load", "get", "mget", "set", "incr", "del", "pexpire", "time", "wait"],
  ],
  sentinel: [
    ...CONNECTION,
    ...["get-master-addr-by-name", "master", "masters", "replicas", "slaves", "sentinels"].map((s) => `sentinel|${s}`),
    ...["subscribe", "psubscribe", "unsubscribe", "punsubscribe"],
  ],
};

/** A key's hash has 43 characters. With "*" in its place, the name "a" would reach the keys of "a:b". */
const HASH = "?".repeat(43);

/** A pattern cannot hold a space. This class excludes every other byte that a name can have. */
const SPACE = "[^!-~\u0080-\u07ff]";

const literal = (text: string): string => text.replace(/[\\*?[\]]/g, "\\$&").replaceAll(" ", SPACE);

const hashed = (password: string): string => `#${hash("sha256", password)}`;

function keyPatterns({ consumers, locks }: RedisNames): string[] {
  return [
    ...consumers.map(literal).flatMap((name) => [`oncemq:${name}:${HASH}`, `oncemq:${name}:starts:${HASH}:*`]),
    ...locks.flatMap((name) => [`oncemq-lock:${literal(name)}:${HASH}`, literal(fenceKey(name))]),
  ];
}

/** Each app user's name and rules, as `ACL SETUSER` and the `user` directive take them. */
export function appUserRules(role: RedisRole, { users, acceptShared, msetex = true }: Isolation): string[][] {
  const commands = role === "redis" && msetex ? [...COMMANDS.redis, "msetex"] : COMMANDS[role];
  // Earlier releases of the kit name the common fence in every call. Any app could spoil it, so it ends with the password.
  const common = acceptShared ? [FENCE_KEY] : [];
  return users.map(({ user, password, names }) => [
    user,
    ...["reset", "on", hashed(password)],
    ...(role === "redis" ? [...keyPatterns(names), ...common].map((pattern) => `~${pattern}`) : ["allchannels"]),
    ...commands.map((command) => `+${command}`),
  ]);
}

/** The `default` user, while it has the password that the apps once shared beside the administrator's. */
export function defaultUserRules(role: RedisRole, password: string, isolation: RedisIsolation): string[][] {
  if (!isolation.acceptShared) return [];
  const shared = role === "redis" ? isolation.shared.password : isolation.shared.sentinelPassword;
  return [["default", "on", hashed(password), hashed(shared), "allkeys", "allchannels", "allcommands"]];
}
