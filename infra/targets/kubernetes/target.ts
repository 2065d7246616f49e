import * as k8s from "@pulumi/kubernetes";
import * as pulumi from "@pulumi/pulumi";
import { EVICTION_POLICY } from "../../config/redis.ts";
import { failForUser } from "../../pulumi/enforce.ts";
import { url } from "../../base/environment.ts";
import { Management, withLogin } from "../../clients/management.ts";
import { ADMINISTRATOR } from "../../pulumi/secrets.ts";
import type { Servers, Target } from "../../base/target.ts";
import { MysqlServer, RabbitmqCluster, RedisGroup } from "./components.ts";
import { openForward } from "./forward/open.ts";
import { type ClusterChoice, clusterChoice, defaultForwardPort, LOOPBACK } from "./forward/plan.ts";
import { imageOf } from "./images.ts";
import { forwardOf, layoutOf, NAMES, serverManifests } from "./layout.ts";
import type { Metadata } from "./objects.ts";
import { setupOf } from "./rabbitmq/plugin.ts";
import { Rollout } from "./rabbitmq/rollout.ts";
import { brokersOf } from "./rabbitmq/upgrade-order.ts";
import { GROUP_SIZE } from "./redis/manifests.ts";
import { createSecret, type Upgrades } from "./resources.ts";
import { forcingAnnotations, refuseDegradedRestarts, refuseRetiredPassword } from "./restarts.ts";
import type { Workloads } from "./workloads.ts";

/** The servers as StatefulSets, through the stack's default Kubernetes provider. */
export const target: Target = async (settings, topology, redisAccess) => {
  const layout = layoutOf(settings, topology);
  const { placement } = layout;
  const setup = setupOf(layout.rabbitmq);
  const images = (["rabbitmq", "redis", "mysql"] as const).map((of) => imageOf(of, layout[of], placement.registry));
  const preview = pulumi.runtime.isDryRun();
  const reading = (await import("./workloads.ts")).readWorkloads(placement.namespace, configuredCluster());
  // The preview of a new stack needs no cluster.
  const live = await (preview ? reading.catch(() => ({ sets: [], pods: [] })) : reading);
  if (redisAccess === "shared") refuseRetiredPassword(live);
  if (!layout.restartWhileDegraded) refuseDegradedRestarts(serverManifests(layout, redisAccess), live);

  return {
    broker: { ...setup, nodes: layout.rabbitmq.nodes },
    stack: { sentinels: GROUP_SIZE, redisEvictionPolicy: EVICTION_POLICY, images },
    create(context) {
      const { passwords } = context;
      // A patch creates a namespace that is missing and accepts one that is not. Deleting it would delete the volumes.
      const namespaces = layout.namespaces.map(
        (metadata) => new k8s.core.v1.NamespacePatch(metadata.name, { metadata }, { retainOnDelete: true }),
      );
      const opts = { dependsOn: namespaces, transformations: [forceStaleSets(live)] };

      const login = { user: ADMINISTRATOR, password: passwords("rabbitmq") };
      const port = layout.forwardPort ?? defaultForwardPort(pulumi.getProject(), pulumi.getStack());
      const forward = forwardOf(layout, port);
      const endpoint = layout.managementUrl ?? `http://${LOOPBACK}:${port}`;
      const rollout = login.password.apply(
        (password) =>
          new Rollout(layout.rabbitmq, async () => {
            if (!layout.managementUrl) await openForward(forward, configuredCluster());
            return new Management(withLogin(endpoint, { ...login, password }), preview ? { timeoutMs: 15_000 } : {});
          }),
      );
      const upgrades: Upgrades = {
        from: { plugin: "community", store: "mnesia" },
        prepare(createdWith) {
          const brokers = brokersOf(NAMES.rabbitmq, live, { ...setup, ...createdWith });
          return rollout.apply(async (known) => brokers && (await known.before(brokers).catch(failForUser)));
        },
      };
      const rabbitmq = new RabbitmqCluster(
        NAMES.rabbitmq,
        { placement, settings: layout.rabbitmq, administrator: login, cookie: passwords("erlang-cookie"), upgrades },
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

      const { statefulSet } = rabbitmq;
      const ready = statefulSet.id.apply(() => rollout.apply((known) => known.after().catch(failForUser)));
      // With `deletedWith`, a destroy needs no broker, and the messages stay on the volumes like all other data.
      const declared = context.declare(
        { endpoint, username: ADMINISTRATOR, password: login.password, ready },
        { deletedWith: statefulSet, dependsOn: statefulSet },
      );

      const servers: pulumi.Output<Servers> = pulumi.output({
        description: `kubernetes, in namespace ${placement.namespace}, with the ${setup.plugin} deduplication plugin on RabbitMQ ${setup.version} (${setup.store})`,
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

function forceStaleSets(live: Workloads): pulumi.ResourceTransformation {
  return ({ type, props, opts }) => {
    if (type !== "kubernetes:apps/v1:StatefulSet") return undefined;
    const metadata = props.metadata as Metadata;
    return { props: { ...props, metadata: { ...metadata, annotations: forcingAnnotations(metadata, live) } }, opts };
  };
}
