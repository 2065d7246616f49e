/** What a Kubernetes stack consists of, as plain data. target.ts creates it, and `oncemq render` prints it. */
import { z } from "zod";
import { parseOrExplain } from "../../../topology/problems.ts";
import type { Topology } from "../../../topology/schema.ts";
import type { Forward, RedisAccess, Route } from "../../base/target.ts";
import { mysqlAddress, mysqlManifests, redactedMysql } from "./mysql/manifests.ts";
import { type KubernetesObject, type Metadata, podNames } from "./objects.ts";
import { managementAddress, rabbitmqAddresses, rabbitmqManifests, REDACTED_RABBITMQ } from "./rabbitmq/manifests.ts";
import { redactedRedis, redisManifests, redisMembers } from "./redis/manifests.ts";
import * as schemas from "./settings.ts";

/** The components' names, which prefix their objects and volumes. They are fixed, so a namespace holds one stack. */
export const NAMES = { rabbitmq: "oncemq-rabbitmq", redis: "oncemq-redis", mysql: "oncemq-mysql" };

const schema = z.strictObject({
  kubernetes: schemas.clusterSchema.prefault({} as never),
  rabbitmq: schemas.rabbitmqSchema.prefault({}),
  redis: schemas.redisSchema.prefault({}),
  mysql: schemas.mysqlSchema.prefault({}),
});

export interface Layout extends Omit<z.output<typeof schema>, "kubernetes"> {
  placement: schemas.Placement;
  namespaces: Metadata[];
  /** Where each app's Secret goes. */
  apps: Record<string, Metadata>;
  /** The apps that have an outbox. */
  outboxes: string[];
  forwardPort: number | undefined;
  managementUrl: string | undefined;
  restartWhileDegraded: boolean;
}

export function layoutOf(settings: Record<string, unknown>, topology: Topology): Layout {
  const { kubernetes, ...servers } = parseOrExplain(schema, settings, "stack settings");
  const { manageNamespaces, forwardPort, managementUrl, restartWhileDegraded, ...placement } = kubernetes;
  const apps = appSecrets(topology, placement.namespace);
  const others = new Set(Object.values(apps).flatMap(({ namespace }) => namespace ?? []));
  others.delete(placement.namespace);
  const own = { name: placement.namespace, labels: { "pod-security.kubernetes.io/enforce": "restricted" } };
  return {
    ...servers,
    placement: { ...placement, allow: { ...placement.allow, clients: [...placement.allow.clients, ...others] } },
    namespaces: manageNamespaces ? [own, ...[...others].map((name) => ({ name }))] : [],
    apps,
    outboxes: Object.entries(topology.apps).flatMap(([app, { outbox }]) => (outbox ? app : [])),
    forwardPort,
    managementUrl,
    restartWhileDegraded,
  };
}

/** The servers' objects, with placeholders for the passwords. */
export function serverManifests(layout: Layout, redisAccess: RedisAccess = "shared"): KubernetesObject[] {
  const { placement } = layout;
  const redis = redactedRedis(redisAccess === "shared" ? undefined : redisAccess === "mixed");
  return [
    ...rabbitmqManifests(NAMES.rabbitmq, placement, layout.rabbitmq, REDACTED_RABBITMQ),
    ...redisManifests(NAMES.redis, placement, layout.redis, redis),
    ...mysqlManifests(NAMES.mysql, placement, layout.mysql, redactedMysql(Object.keys(layout.apps)), layout.outboxes),
  ];
}

function appSecrets({ apps }: Topology, ownNamespace: string): Record<string, Metadata> {
  const owners = new Map<string, string>();
  const entries = Object.entries(apps).map(([app, { namespace = ownNamespace }]): [string, Metadata] => {
    const name = `oncemq-app-${app.replaceAll("_", "-").replace(/-+$/, "")}`;
    const owner = owners.get(`${namespace}/${name}`);
    if (owner) throw new Error(`The apps "${owner}" and "${app}" would share the Secret ${name}. Rename one of them.`);
    owners.set(`${namespace}/${name}`, app);
    return [app, { name, namespace, labels: { "app.kubernetes.io/part-of": "oncemq" } }];
  });
  return Object.fromEntries(entries);
}

/** The management API gets `firstPort`, and the other servers those after it. */
export function forwardOf({ placement, rabbitmq }: Layout, firstPort: number): Forward {
  const brokers = podNames(NAMES.rabbitmq, rabbitmq.nodes);
  const redis = (role: "redis" | "sentinel", protocol: Route["protocol"]): Omit<Route, "port">[] =>
    redisMembers(NAMES.redis, role, placement).map(({ pod, ...to }) => ({ protocol, pods: [pod], to }));
  const routes: Omit<Route, "port">[] = [
    { protocol: "management", pods: brokers, to: managementAddress(NAMES.rabbitmq, placement) },
    { protocol: "tcp", pods: podNames(NAMES.mysql, 1), to: mysqlAddress(NAMES.mysql, placement) },
    ...redis("sentinel", "sentinel"),
    ...redis("redis", "tcp"),
    ...rabbitmqAddresses(NAMES.rabbitmq, placement, rabbitmq).map((to, index) => ({
      protocol: "tcp" as const,
      pods: brokers.slice(index, index + 1),
      to,
    })),
  ];
  return { namespace: placement.namespace, routes: routes.map((route, i) => ({ port: firstPort + i, ...route })) };
}
