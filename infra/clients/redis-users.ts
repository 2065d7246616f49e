import type { Address } from "../base/environment.ts";
import { redisCommand } from "./redis-group.ts";

/**
 * Gives a running server or Sentinel these users, each a name with its rules, and deletes the others whose name has
 * `prefix`. Only a deleted user's connections are closed.
 */
export async function setUsers(server: Address, password: string, prefix: string, users: string[][]): Promise<void> {
  for (const user of users) await redisCommand(server, password, "ACL", "SETUSER", ...user);
  const wanted = new Set(users.map(([name]) => name));
  const present = await redisCommand<string[]>(server, password, "ACL", "USERS");
  const leaving = present.filter((name) => name.startsWith(prefix) && !wanted.has(name));
  if (leaving.length > 0) await redisCommand(server, password, "ACL", "DELUSER", ...leaving);
}
