import { hash } from "node:crypto";
import * as pulumi from "@pulumi/pulumi";
import { z } from "zod";
import { today, topologyInput } from "../policies/input.ts";
import type { Rule } from "../policies/rule.ts";
import { settingsSchema } from "../policies/settings.ts";
import { compileFor } from "../topology/compile.ts";
import { parseOrExplain } from "../topology/problems.ts";
import type { Topology } from "../topology/schema.ts";
import { enforce, failForUser } from "./pulumi/enforce.ts";
import { credentialSettings, mysqlUser, rabbitmqUser, redisUser, rotationOf } from "./base/credentials.ts";
import { redisLogins, redisNames, rotatedUsers } from "./pulumi/logins.ts";
import { type Environment, environment } from "./base/environment.ts";
import { manifest as manifestOf } from "./base/manifest.ts";
import type { StackOutputs } from "./base/outputs.ts";
import { stackPasswords } from "./pulumi/secrets.ts";
import { ownSettings, targetOf } from "./base/settings.ts";
import type { Context, Target } from "./base/target.ts";
import { BrokerTopology } from "./pulumi/topology-component.ts";

/** Loaded on demand: the Kubernetes SDK alone takes a second. */
const TARGETS: Record<ReturnType<typeof targetOf>, () => Promise<{ target: Target }>> = {
  local: () => import("./targets/local/target.ts"),
  kubernetes: () => import("./targets/kubernetes/target.ts"),
  existing: () => import("./targets/existing/target.ts"),
};

const commonSettings = z.object({
  ...credentialSettings,
  rules: settingsSchema.prefault({}),
  passwords: z
    .record(z.string(), z.string().regex(/^[\w.+=-]{16,128}$/, "Must be 16 to 128 letters, digits or _ . + = -"))
    .default({}),
});

/** The whole Pulumi program: the servers that the stack's settings ask for, and the topology on them. */
export function stack(topology: Topology, { customRules }: { customRules?: Rule[] } = {}): Program {
  // Commands that work without Pulumi read the topology from the program.
  return Object.assign(() => deploy(topology, customRules).catch(failForUser), { topology });
}

type Program = (() => Promise<Outputs>) & { topology: Topology };

type Outputs = { [Name in keyof StackOutputs]: pulumi.Input<StackOutputs[Name]> };

async function deploy(topology: Topology, customRules: Rule[] | undefined): Promise<Outputs> {
  const config = ownSettings(pulumi.runtime.allConfig());
  const common = parseOrExplain(commonSettings, config, "stack settings");
  const { target: targetName, rules, passwords: overrides, redisAccess, rotations, ...settings } = config;
  const { target } = await TARGETS[targetOf(pulumi.getStack(), targetName)]();
  const plan = await target(settings, topology, common.redisAccess);
  const ruleSettings = { ...common.rules, custom: customRules };
  // The component checks the topology too, but by then the servers are already being created.
  enforce({ ...topologyInput(topology, plan.broker, plan.stack), today: today() }, ruleSettings, {
    warnAbout: "stack",
  });

  const apps = Object.keys(topology.apps);
  const passwords = stackPasswords(common.passwords, apps);
  const plugin = plan.broker.plugin === "none" ? undefined : plan.broker.plugin;
  const { vhost } = topology;

  let declared: BrokerTopology | undefined;
  const environmentOf: Context["environmentOf"] = (input, app) => {
    const servers = pulumi.output(input);
    const appManifest = pulumi.output(declared?.policies).apply((live) => manifestOf(topology, plugin, app, live));
    if (app === undefined) {
      return pulumi.all([servers, appManifest]).apply(([{ rabbitmq, redis, mysql }, manifest]): Environment => ({
        ...environment({ rabbitmq: { ...rabbitmq, vhost }, redis, mysql, manifest }),
        RABBITMQ_MANAGEMENT_URL: rabbitmq.managementUrl,
      }));
    }
    const { generation } = rotationOf(common.rotations, app);
    const logins = pulumi.output({
      rabbitmq: { user: rabbitmqUser(vhost, app, generation), password: passwords(`rabbitmq.${app}`, generation) },
      redis: { user: redisUser(app, generation), password: passwords(`redis.${app}`, generation) },
      mysql: { user: mysqlUser(app, generation), password: passwords(`mysql.${app}`, generation) },
    });
    return pulumi.all([servers, appManifest, logins]).apply(([{ rabbitmq, redis, mysql }, manifest, own]) => {
      const isolated = redis && common.redisAccess !== "shared";
      return environment({
        rabbitmq: { ...rabbitmq, vhost, login: own.rabbitmq },
        redis: isolated ? { ...redis, ...own.redis, sentinelPassword: own.redis.password } : redis,
        mysql: mysql && { ...mysql, database: app, login: own.mysql },
        manifest: isolated ? { ...manifest, redis: redisNames(topology, app) } : manifest,
      });
    });
  };

  const declare: Context["declare"] = (connection, { keepVhost, ...opts } = {}) =>
    (declared = new BrokerTopology(
      "topology",
      {
        topology,
        connection,
        keepVhost,
        broker: plan.broker,
        rules: ruleSettings,
        passwords: Object.fromEntries(apps.map((app) => [app, passwords(`rabbitmq.${app}`)])),
        rotated: rotatedUsers("rabbitmq", topology, common, passwords),
      },
      opts,
    ));

  const { servers } = plan.create({
    passwords,
    redis: redisLogins(topology, common, passwords),
    rotatedMysql: rotatedUsers("mysql", topology, common, passwords),
    declare,
    environmentOf,
  });
  const outputs = {
    environment: pulumi.secret(environmentOf(servers)),
    apps: pulumi.secret(Object.fromEntries(apps.map((app) => [app, environmentOf(servers, app)]))),
    servers: pulumi.secret(servers),
    // Outputs are stored together, so a refused update leaves all of them as they were.
    objects: pulumi.output(declared?.applied).apply(() => JSON.stringify(compileFor(topology, plan.broker.version))),
    plugin: plan.broker.plugin,
  };
  // A preview counts only changed resources. This one changes when nothing but an output does.
  const digest = pulumi.jsonStringify(outputs).apply((json) => hash("sha256", json));
  new pulumi.ComponentResource("oncemq:index:Outputs", "outputs", { digest });
  return outputs;
}
