import { readFileSync } from "node:fs";
import * as pulumi from "@pulumi/pulumi";
import * as rabbitmq from "@pulumi/rabbitmq";
import { type BrokerDescription, topologyInput } from "../policies/input.ts";
import type { Settings } from "../policies/settings.ts";
import { compile } from "../topology/compile.ts";
import { appUser } from "../topology/names.ts";
import type { Topology } from "../topology/schema.ts";
import { createObjects } from "./broker-resources.ts";
import { enforce, failForUser } from "./enforce.ts";
import { Management, withLogin } from "./management.ts";
import { preflight } from "./preflight.ts";

export interface BrokerConnection {
  /** The management API, such as "https://rabbitmq.internal:15671". */
  endpoint: pulumi.Input<string>;
  /** An administrator. */
  username: pulumi.Input<string>;
  password: pulumi.Input<string>;
  /** The path of a private certificate authority's PEM file. */
  cacertFile?: string;
  /** When the broker is made by the same program: any output that resolves once it has started. */
  ready?: pulumi.Input<unknown>;
}

export interface BrokerTopologyArgs {
  topology: Topology;
  connection: BrokerConnection;
  /** Each app's password on the broker. */
  passwords?: Record<string, pulumi.Input<string>>;
  /** What the rules should know about the broker. Nothing is declared until `nodes` of them run. */
  broker?: BrokerDescription;
  rules?: Settings;
  /** Leave the vhost in place on destroy, because it holds other people's objects too. Default: false. */
  keepVhost?: boolean;
}

/** A topology as `@pulumi/rabbitmq` resources. It stops on a rule's error before it creates anything. */
export class BrokerTopology extends pulumi.ComponentResource {
  constructor(name: string, args: BrokerTopologyArgs, opts: pulumi.ComponentResourceOptions = {}) {
    const { topology, connection, broker = {}, rules: { custom, ...rules } = {} } = args;
    enforce(topologyInput(topology, broker), args.rules, { warnAbout: "objects" });
    const users = Object.keys(topology.apps).map((app) => {
      const password = args.passwords?.[app];
      if (password === undefined) throw new pulumi.RunError(`Topology "${name}" has no password for the app "${app}".`);
      return { name: appUser(topology.vhost, app), password };
    });
    // The policy pack reads these inputs, as it cannot read the stack's settings.
    super("oncemq:index:Topology", name, { broker, rules }, opts);

    const objects = compile(topology);
    const { endpoint, username, cacertFile } = connection;
    const password = pulumi.secret(connection.password);
    const ca = cacertFile === undefined ? undefined : readFileSync(cacertFile, "utf8");
    const checked = pulumi
      .all([endpoint, username, password, connection.ready])
      .apply(async ([url, user, password]) => {
        const management = new Management(withLogin(url, { user, password }), { ca });
        await preflight(management, objects, { nodes: broker.nodes, preview: pulumi.runtime.isDryRun() }).catch(
          failForUser,
        );
        return [];
      });
    // Every object needs the provider, so none is registered until the broker has passed its checks.
    const provider = new rabbitmq.Provider(
      name,
      { endpoint, username, password, cacertFile },
      { parent: this, dependsOn: checked },
    );

    createObjects(
      name,
      { objects, users, keepVhost: args.keepVhost },
      { parent: this, provider, deletedWith: opts.deletedWith },
    );
    this.registerOutputs();
  }
}
