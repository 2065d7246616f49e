import * as pulumi from "@pulumi/pulumi";
import { z } from "zod";
import { entry } from "../../../consumer-kit/core/manifest.ts";
import { parseOrExplain } from "../../../topology/problems.ts";
import { EVICTION_POLICY } from "../../config/redis.ts";
import { DynamicResource } from "../../pulumi/dynamic.ts";
import { type Address, url } from "../../base/environment.ts";
import { choosePlugin, pluginSettings } from "../../plugins/choose.ts";
import { ADMINISTRATOR } from "../../pulumi/secrets.ts";
import type { Servers, Target } from "../../base/target.ts";
import type { GroupSpec } from "./groups.ts";
import { LOOPBACK } from "./ports.ts";
import { BROKER_VERSION } from "../../supervisor/tools.ts";

const schema = z.strictObject({
  rabbitmq: z.strictObject({ nodes: z.int().min(1).max(7).default(3), ...pluginSettings }).prefault({}),
  redis: z
    .strictObject({ replicas: z.int().min(0).max(5).default(2), sentinels: z.int().min(1).max(7).default(3) })
    .prefault({}),
});

const numbered = (prefix: string, count: number): string[] =>
  Array.from({ length: count }, (_, i) => `${prefix}-${i + 1}`);

/** Real servers as processes on this machine's loopback. */
export const target: Target = (settings, topology) => {
  const { rabbitmq, redis } = parseOrExplain(schema, settings, "stack settings");
  const plugin = choosePlugin({ ...rabbitmq, plugin: rabbitmq.plugin ?? "bundled", brokerVersion: BROKER_VERSION });
  const nodes = numbered("rabbitmq", rabbitmq.nodes);
  const dataServers = numbered("redis", 1 + redis.replicas);
  const sentinels = numbered("sentinel", redis.sentinels);
  const listeners = nodes.flatMap((node) =>
    ["amqp", "management", "prometheus", "distribution"].map((use) => `${node}.${use}`),
  );

  return {
    broker: { version: BROKER_VERSION, plugin: plugin.kind, store: plugin.store, nodes: rabbitmq.nodes },
    stack: { sentinels: redis.sentinels, redisEvictionPolicy: EVICTION_POLICY },
    create({ passwords, declare, redis: redisLogins, rotatedMysql }) {
      const stack = pulumi.getStack();
      const names = [...listeners, "epmd", ...dataServers, ...sentinels, "mysql"];
      const ports = new DynamicResource<Record<string, number>>("Ports", "ports", { names });
      const port = (name: string): pulumi.Output<number> => ports.result.apply((all) => all[name] as number);
      const at = (name: string): pulumi.Output<Address> => pulumi.output({ host: LOOPBACK, port: port(name) });
      const group = (kind: GroupSpec["kind"], spec: object): DynamicResource<"running"> =>
        new DynamicResource("Servers", kind, { stack, kind, ...spec });

      const brokerLogin = { user: ADMINISTRATOR, password: passwords("rabbitmq") };
      const cluster = group("rabbitmq", {
        nodes: nodes.map((node) => ({
          amqp: port(`${node}.amqp`),
          management: port(`${node}.management`),
          prometheus: port(`${node}.prometheus`),
          distribution: port(`${node}.distribution`),
        })),
        epmdPort: port("epmd"),
        administrator: brokerLogin,
        cookie: passwords("erlang-cookie"),
        plugin,
      });
      const management = at("rabbitmq-1.management");
      const endpoint = pulumi.interpolate`http://${management.host}:${management.port}`;
      // With `deletedWith`, a destroy does not talk to the broker, which may be down.
      declare(
        { endpoint, username: ADMINISTRATOR, password: brokerLogin.password, ready: cluster.result },
        { deletedWith: cluster, dependsOn: cluster },
      );

      const { isolation, ...redisPasswords } = redisLogins;
      group("redis", { ports: dataServers.map(port), sentinelPorts: sentinels.map(port), ...redisLogins });

      const server = { port: port("mysql"), administrator: { user: ADMINISTRATOR, password: passwords("mysql") } };
      const mysql = group("mysql", server);
      for (const [app, { outbox }] of Object.entries(topology.apps)) {
        const login = { user: app, password: passwords(`mysql.${app}`) };
        const rotated = entry(rotatedMysql, app);
        const spec = { server, login, ...(outbox && { outbox }), ...(rotated && { rotated }) };
        new DynamicResource("Database", app, spec, { dependsOn: mysql, deletedWith: mysql });
      }

      const servers: pulumi.Output<Servers> = pulumi.output({
        description: `local, with the ${plugin.kind} deduplication plugin on RabbitMQ ${BROKER_VERSION} (${plugin.store})`,
        rabbitmq: {
          nodes: nodes.map((node) => at(`${node}.amqp`)),
          login: brokerLogin,
          managementUrl: pulumi.all([management, brokerLogin]).apply(([address, login]) => url("http", address, login)),
        },
        redis: { sentinels: sentinels.map(at), ...redisPasswords, replicas: redis.replicas },
        mysql: { address: at("mysql"), login: server.administrator },
      });
      return { servers };
    },
  };
};
