import { PLUGINS } from "../../../policies/plugins.ts";
import { liveGates } from "../../clients/gates.ts";
import { appSql, appUsers, removeAppSql, rotatedAppSql } from "../../config/mysql.ts";
import { rememberChoice } from "../../pulumi/choices.ts";
import { converge } from "../../pulumi/converge.ts";
import type { Login } from "../../base/environment.ts";
import { serversPath } from "../../base/project.ts";
import type { Rotated } from "../../base/target.ts";
import { groupServers, type GroupSpec, removeServers, startGroup } from "./groups.ts";
import { type MysqlSpec, runSql } from "./mysql.ts";
import { freePorts } from "./ports.ts";
import { managementAt } from "./rabbitmq.ts";
import { isCurrent } from "../../supervisor/server.ts";

/** A separate resource, so that the servers' addresses stay known in a preview that restarts them. */
const Ports = converge<{ names: string[] }, Record<string, number>>({
  apply: ({ names }, stored) =>
    rememberChoice<Record<string, number>>("ports", async (earlier) => {
      const previous = stored ?? earlier ?? {};
      const fresh = await freePorts(names.length, Object.values(previous));
      return Object.fromEntries(names.map((name, index) => [name, previous[name] ?? (fresh[index] as number)]));
    }),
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

const hasGates = (spec: GroupSpec): boolean =>
  spec.kind === "rabbitmq" && spec.plugin !== undefined && PLUGINS[spec.plugin.kind].gates;

/** A node without the bundled plugin cannot start a vhost that has a gate, whoever declared it. */
async function refuseToStrandGates(before: GroupSpec, after: GroupSpec): Promise<string | undefined> {
  if (before.kind !== "rabbitmq" || !hasGates(before) || hasGates(after)) return undefined;
  // Only a running broker can list its gates.
  await startGroup(before);
  const gates = await liveGates(managementAt(before.nodes[0]?.management as number, before.administrator));
  if (gates.length === 0) return undefined;
  const list = gates.map(({ vhost, name }) => `${JSON.stringify(name)} in vhost ${JSON.stringify(vhost)}`).join(", ");
  return (
    `The bundled plugin cannot be replaced while the broker has gates, as their vhosts would not start: ${list}. ` +
    'Put `plugin: bundled` back, remove `dedupe` from the quorum queues, run "oncemq up", and delete any other gate.'
  );
}

const Servers = converge<GroupSpec, "running">({
  refuse: (before, after) =>
    dataLayout(before) === dataLayout(after)
      ? undefined
      : `This stack's data belongs to ${dataLayout(before)}, and cannot be moved to ${dataLayout(after)}. ` +
        'Put the setting back, or run "oncemq destroy" first.',
  refuseUpdate: refuseToStrandGates,
  // This is what makes a plain `pulumi up` bring back a server after `down`, a crash or a reboot.
  isUpToDate: async (spec) => (await groupServers(spec)).every(isCurrent),
  async apply(spec) {
    await startGroup(spec);
    return "running" as const;
  },
  remove: ({ stack, kind }) => removeServers(serversPath(stack, kind)),
});

const Database = converge<{ server: MysqlSpec; login: Login; outbox?: true; rotated?: Rotated }, string>({
  async apply({ server, login, outbox, rotated }) {
    await runSql(
      server,
      rotated ? rotatedAppSql(login.user, rotated, { outbox }) : appSql(login.user, login, { outbox }),
    );
    return login.user;
  },
  remove: ({ server, login, rotated }) =>
    runSql(
      server,
      appUsers(login.user, rotated?.generation).flatMap((user) => removeAppSql({ user })),
    ),
});

export const localProviders = { Ports, Servers, Database };
