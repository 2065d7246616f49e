/** What an operator can do to one node of a private broker. */
import { join } from "node:path";
import { execa } from "execa";
import type { Server } from "../../../../infra/supervisor/server.ts";
import { installTools } from "../../../../infra/supervisor/tools.ts";

export const IMPATIENT_KHEPRI =
  "erpc:multicall([node() | nodes()], application, set_env, [khepri, default_timeout, 1000]).";
/** For the third node. With the wrong cookie it cannot connect again. */
const PEERS = "['rabbit1@localhost', 'rabbit2@localhost']";
export const CUT_OFF = `[erlang:set_cookie(N, wrong) || N <- ${PEERS}], [erlang:disconnect_node(N) || N <- ${PEERS}]`;
export const HEAL = `[{erlang:set_cookie(N, erlang:get_cookie()), pong = net_adm:ping(N)} || N <- ${PEERS}]`;

export const rabbitmqctl = (server: Server, ...args: string[]) => tool("rabbitmqctl", server, ...args);

/** Runs one of the programs in RabbitMQ's sbin/. */
export async function tool(name: string, { command, dir, env }: Server, ...args: string[]) {
  const program = join(command[0], "..", name);
  const options = { cwd: dir, env: { HOME: dir, LANG: "C.UTF-8", ...env }, extendEnv: false };
  return (await execa(program, args, options)).stdout;
}

/** Runs Erlang expressions on the node, and gives the last value as text. `rabbitmqctl eval` takes a second to start. */
export async function evaluate({ env, files }: Server, expressions: string) {
  const program = join((await installTools()).bin, "../lib/erlang/bin/erl_call");
  const node = ["-address", `127.0.0.1:${env.RABBITMQ_DIST_PORT}`, "-c", files[".erlang.cookie"]!];
  const { stdout } = await execa(program, [...node, "-R", "-e"], { input: `${expressions}.\n` });
  if (!stdout.startsWith("{ok, ")) throw new Error(stdout);
  return stdout.slice("{ok, ".length, -1);
}

/** The number of keys in each exchange cache that the node holds. */
export async function cached(server: Server) {
  const sizes =
    "[ets:info(T, size) || T <- ets:all(), {ets:info(T, name), ets:info(T, type)} =:= {oncemq_dedup_cache, set}].";
  return JSON.parse(await rabbitmqctl(server, "eval", sizes)) as number[];
}
