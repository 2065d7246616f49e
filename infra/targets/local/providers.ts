import { appSql, removeAppSql } from "../../config/mysql.ts";
import { converge } from "../../pulumi/converge.ts";
import type { Login } from "../../base/environment.ts";
import { serversPath } from "../../base/project.ts";
import { groupServers, type GroupSpec, removeServers, startGroup } from "./groups.ts";
import { type MysqlSpec, runSql } from "./mysql.ts";
import { freePorts } from "./ports.ts";
import { isCurrent } from "../../supervisor/server.ts";

/** A separate resource, so that the servers' addresses stay known in a preview that restarts them. */
const Ports = converge<{ names: string[] }, Record<string, number>>({
  async apply({ names }, previous = {}) {
    const fresh = await freePorts(names.length, Object.values(previous));
    return Object.fromEntries(names.map((name, index) => [name, previous[name] ?? (fresh[index] as number)]));
  },
});

/** The settings that cannot change once a group has data on disk. */
function dataLayout(spec: GroupSpec): string {
  switch (spec.kind) {
    case "rabbitmq":
      return `${spec.nodes.length} RabbitMQ nodes on ${spec.plugin?.store}`;
    case "redis":
      return `${spec.ports.length - 1} Redis replicas and ${spec.sentinelPorts.length} Sentinels`;
    case "mysql":
      return "MySQL";
  }
}

const Servers = converge<GroupSpec, "running">({
  refuse: (before, after) =>
    dataLayout(before) === dataLayout(after)
      ? undefined
      : `This stack's data belongs to ${dataLayout(before)}, and cannot be moved to ${dataLayout(after)}. ` +
        'Put the setting back, or run "oncemq destroy" first.',
  // This is what makes a plain `pulumi up` bring back a server after `down`, a crash or a reboot.
  isUpToDate: async (spec) => (await groupServers(spec)).every(isCurrent),
  async apply(spec) {
    await startGroup(spec);
    return "running" as const;
  },
  remove: ({ stack, kind }) => removeServers(serversPath(stack, kind)),
});

const Database = converge<{ server: MysqlSpec; login: Login; outbox?: true }, string>({
  async apply({ server, login, outbox }) {
    await runSql(server, appSql(login.user, login, { outbox }));
    return login.user;
  },
  remove: ({ server, login }) => runSql(server, removeAppSql(login)),
});

export const localProviders = { Ports, Servers, Database };
