import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import * as pulumi from "@pulumi/pulumi";
import { z } from "zod";
import { parseOrExplain } from "../../../topology/problems.ts";
import { brokerVersion, describeNodes } from "../../clients/cluster.ts";
import { api, Management, withLogin } from "../../clients/management.ts";
import { projectRoot } from "../../base/project.ts";
import type { Servers, Target } from "../../base/target.ts";

const address = (protocol: RegExp): z.ZodURL =>
  z.url({ protocol }).refine((url) => !url.includes("@"), "Must not hold a login. Set `username` and `password`");

const schema = z.strictObject({
  rabbitmq: z.strictObject({
    /** The management API. */
    endpoint: address(/^https?$/),
    /** One a node, or one for a load balancer. */
    amqp: z
      .array(address(/^amqps?$/))
      .min(1)
      .refine((urls) => new Set(urls.map((url) => url.split(":")[0])).size === 1, "Must be all amqp or all amqps"),
    /** An administrator. */
    username: z.string().min(1),
    password: z.string().min(1),
    /** A private certificate authority's PEM file, relative to Pulumi.yaml. */
    caFile: z.string().min(1).optional(),
  }),
});

/** A broker that someone else runs. Only the topology and the apps' users are made. */
export const target: Target = async (settings, { vhost }) => {
  const { endpoint, amqp, username, password, caFile } = parseOrExplain(schema, settings, "stack settings").rabbitmq;
  const login = { user: username, password };
  const managementUrl = withLogin(endpoint, login);
  const ca = caFile && readFileSync(resolve(projectRoot(), caFile), "utf8");
  const management = new Management(managementUrl, { ca });
  const [version, cluster, existing] = await Promise.all([
    brokerVersion(management),
    describeNodes(management),
    management.find<object>(`${api`vhosts/${vhost}`}?columns=name`),
  ]);
  const broker = { version, ...cluster, plugin: cluster.plugin ?? "none" };
  const tls = amqp.some((url) => url.startsWith("amqps:"));
  const nodes = amqp
    .map((url) => new URL(url))
    .map(({ hostname, port }) => ({ host: hostname, port: Number(port) || (tls ? 5671 : 5672) }));
  const plugin = broker.plugin === "none" ? "no" : `the ${broker.plugin}`;

  return {
    broker,
    stack: { credentials: [{ server: "RabbitMQ", ...login }] },
    create({ declare }) {
      // The path stays relative, as it is kept in the state, which other checkouts share.
      declare(
        { endpoint, username, password, cacertFile: caFile },
        { keepVhost: true, transformations: existing && [importVhost(vhost)] },
      );
      const servers: Servers = {
        description: `existing, with ${plugin} deduplication plugin on RabbitMQ ${broker.version} (${broker.store})`,
        rabbitmq: { nodes, login, tls, ca, managementUrl },
      };
      return { servers: pulumi.secret(servers) };
    },
  };
};

/** Creating a vhost that exists would erase its description and tags, and reset its default queue type. */
function importVhost(id: string): pulumi.ResourceTransformation {
  return ({ type, props, opts }) =>
    type === "rabbitmq:index/vHost:VHost" ? { props, opts: { ...opts, import: id } } : undefined;
}
