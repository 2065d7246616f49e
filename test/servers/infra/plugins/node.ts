/** What an operator can do to one node of a private broker. */
import { join } from "node:path";
import { execa } from "execa";
import type { Server } from "../../../../infra/supervisor/server.ts";

export async function rabbitmqctl({ command, dir, env }: Server, ...args: string[]) {
  const program = join(command[0], "..", "rabbitmqctl");
  const options = { cwd: dir, env: { HOME: dir, LANG: "C.UTF-8", ...env }, extendEnv: false };
  return (await execa(program, args, options)).stdout;
}

/** The number of keys in each exchange cache that the node holds. */
export async function cached(server: Server) {
  const sizes =
    "[ets:info(T, size) || T <- ets:all(), {ets:info(T, name), ets:info(T, type)} =:= {oncemq_dedup_cache, set}].";
  return JSON.parse(await rabbitmqctl(server, "eval", sizes)) as number[];
}
