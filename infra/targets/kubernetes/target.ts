import * as k8s from "@pulumi/kubernetes";
import * as pulumi from "@pulumi/pulumi";
import { EVICTION_POLICY } from "../../config/redis.ts";
import { failForUser } from "../../pulumi/enforce.ts";
import { url } from "../../base/environment.ts";
import { Management, ManagementError, withLogin } from "../../clients/management.ts";
import { ADMINISTRATOR } from "../../pulumi/secrets.ts";
import type { Forward, Servers, Target } from "../../base/target.ts";
import { MysqlServer, RabbitmqCluster, RedisGroup } from "./components.ts";
import { openForward } from "./forward/open.ts";
import { type ClusterChoice, clusterChoice, defaultForwardPort, LOOPBACK } from "./forward/plan.ts";
import { imageOf } from "./images.ts";
import { forwardOf, layoutOf, NAMES, serverManifests } from "./layout.ts";
import { brokerVersion, pluginOf } from "./rabbitmq/plugin.ts";
import { GROUP_SIZE } from "./redis/manifests.ts";
import { createSecret } from "./resources.ts";

/** The servers as StatefulSets, through the stack's default Kubernetes provider. */
export const target: Target = async (settings, topology, redisAccess) => {
  const layout = layoutOf(settings, topology);
  const { placement } = layout;
  const plugin = pluginOf(layout.rabbitmq);
  const version = brokerVersion(layout.rabbitmq);
  const images = (["rabbitmq", "redis", "mysql"] as const).map((of) => imageOf(of, layout[of], placement.registry));
  if (!pulumi.runtime.isDryRun() && !layout.restartWhileDegraded) {
    const { refuseUnsafeRestarts } = await import("./restarts.ts");
    await refuseUnsafeRestarts(serverManifests(layout, redisAccess), placement.namespace, configuredCluster());
  }

  return {
    broker: { version, plugin: plugin.kind, store: plugin.store, nodes: layout.rabbitmq.nodes },
    stack: { sentinels: GROUP_SIZE, redisEvictionPolicy: EVICTION_POLICY, images },
    create(context) {
      const { passwords } = context;
      // A patch creates a namespace that is missing and accepts one that is not. Deleting it would delete the volumes.
      const namespaces = layout.namespaces.map(
        (metadata) => new k8s.core.v1.NamespacePatch(metadata.name, { metadata }, { retainOnDelete: true }),
      );
      const opts = { dependsOn: namespaces };

      const login = { user: ADMINISTRATOR, password: passwords("rabbitmq") };
      const rabbitmq = new RabbitmqCluster(
        NAMES.rabbitmq,
        { placement, settings: layout.rabbitmq, administrator: login, cookie: passwords("erlang-cookie") },
        opts,
      );
      const { isolation, ...redisPasswords } = context.redis;
      const redis = new RedisGroup(
        NAMES.redis,
        { placement, settings: layout.redis, ...redisPasswords, isolation },
        opts,
      );
      const administrator = { user: ADMINISTRATOR, password: passwords("mysql") };
      const apps = Object.fromEntries(Object.keys(topology.apps).map((app) => [app, passwords(`mysql.${app}`)]));
      const mysql = new MysqlServer(
        NAMES.mysql,
        {
          placement,
          settings: layout.mysql,
          administrator,
          apps,
          outboxes: layout.outboxes,
          rotated: context.rotatedMysql,
        },
        opts,
      );

      const port = layout.forwardPort ?? defaultForwardPort(pulumi.getProject(), pulumi.getStack());
      const forward = forwardOf(layout, port);
      const endpoint = layout.managementUrl ?? `http://${LOOPBACK}:${port}`;
      const { statefulSet } = rabbitmq;
      const ready = pulumi
        .all([statefulSet.id, login.password])
        .apply(([, password]) =>
          reachBroker(withLogin(endpoint, { ...login, password }), layout.managementUrl ? undefined : forward),
        );
      // With `deletedWith`, a destroy needs no broker, and the messages stay on the volumes like all other data.
      const declared = context.declare(
        { endpoint, username: ADMINISTRATOR, password: login.password, ready },
        { deletedWith: statefulSet, dependsOn: statefulSet },
      );

      const servers: pulumi.Output<Servers> = pulumi.output({
        description: `kubernetes, in namespace ${placement.namespace}, with the ${plugin.kind} deduplication plugin on RabbitMQ ${version} (${plugin.store})`,
        rabbitmq: {
          nodes: rabbitmq.nodes,
          login,
          managementUrl: pulumi
            .output(login)
            .apply((known) =>
              layout.managementUrl ? withLogin(layout.managementUrl, known) : url("http", rabbitmq.management, known),
            ),
        },
        redis: { sentinels: redis.sentinels, ...redisPasswords, replicas: GROUP_SIZE - 1 },
        mysql: { address: mysql.address, login: administrator },
        forward,
      });
      // An app's Secret comes last, so that a pod which waits for it finds its user and its queues.
      const dependsOn = [...namespaces, declared, redis, mysql];
      for (const [app, metadata] of Object.entries(layout.apps)) {
        createSecret({ metadata }, context.environmentOf(servers, app), { dependsOn }, `app-${app}`);
      }
      return { servers };
    },
  };
};

function configuredCluster(): ClusterChoice {
  const config = new pulumi.Config("kubernetes");
  return clusterChoice((key) => config.get(key));
}

/** Opens the port-forward. If the broker is down during a preview, returns an unknown value, which skips its checks. */
async function reachBroker(managementUrl: string, forward: Forward | undefined): Promise<unknown> {
  if (forward) await openForward(forward, configuredCluster()).catch(failForUser);
  if (!pulumi.runtime.isDryRun()) return true;
  try {
    await new Management(managementUrl, { timeoutMs: 15_000 }).get("whoami");
    return true;
  } catch (error) {
    if (error instanceof ManagementError && error.status === 401) return true;
    // The update that is being previewed may be the one that repairs the broker.
    await pulumi.log.warn(`The broker's checks are left to the update. ${(error as Error).message}`);
    return pulumi.unknown;
  }
}
