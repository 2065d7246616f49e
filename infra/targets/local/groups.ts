import { mkdir, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { serversPath } from "../../base/project.ts";
import { mysqlServer, type MysqlSpec } from "./mysql.ts";
import { processesUnder, terminate } from "../../supervisor/processes.ts";
import { rabbitmqServers, type RabbitmqSpec } from "./rabbitmq.ts";
import { redisServers, type RedisSpec, startRedis } from "./redis.ts";
import { type Server, startAll } from "../../supervisor/server.ts";
import { installTools } from "../../supervisor/tools.ts";

/** Servers that start and stop together, in one folder. */
export type GroupSpec = { stack: string } & (
  ({ kind: "rabbitmq" } & RabbitmqSpec) | ({ kind: "redis" } & RedisSpec) | ({ kind: "mysql" } & MysqlSpec)
);

const SPEC_FILE = "spec.json";

export async function groupServers(spec: GroupSpec): Promise<Server[]> {
  const [dir, tools] = [serversPath(spec.stack, spec.kind), await installTools()];
  switch (spec.kind) {
    case "rabbitmq":
      return rabbitmqServers(dir, spec, tools);
    case "redis":
      return redisServers(dir, spec, tools);
    case "mysql":
      return [mysqlServer(dir, spec, tools)];
  }
}

export async function startGroup(spec: GroupSpec): Promise<void> {
  const dir = serversPath(spec.stack, spec.kind);
  await mkdir(dir, { recursive: true, mode: 0o700 });
  await writeFile(join(dir, SPEC_FILE), JSON.stringify(spec), { mode: 0o600 });
  const servers = await groupServers(spec);
  await (spec.kind === "redis" ? startRedis(servers, spec) : startAll(servers));
}

/** The spec with which a group was last started, for commands that act on its processes without Pulumi. */
export async function savedGroup<Kind extends GroupSpec["kind"]>(
  stack: string,
  kind: Kind,
): Promise<GroupSpec & { kind: Kind }> {
  return JSON.parse(await readFile(serversPath(stack, kind, SPEC_FILE), "utf8")) as GroupSpec & { kind: Kind };
}

/** Ends every process in or below this folder, and deletes it with the servers' data. */
export async function removeServers(dir: string): Promise<void> {
  await terminate(() => processesUnder(dir), "SIGKILL");
  await rm(dir, { recursive: true, force: true, maxRetries: 5 });
}
