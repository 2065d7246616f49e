import { readFileSync } from "node:fs";
import * as pulumi from "@pulumi/pulumi";
import * as rabbitmq from "@pulumi/rabbitmq";
import { type BrokerDescription, topologyInput } from "../../policies/input.ts";
import type { Settings } from "../../policies/settings.ts";
import { compileFor } from "../../topology/compile.ts";
import type { Topology } from "../../topology/schema.ts";
import { BrokerUsers } from "./broker-users.ts";
import { createObjects } from "./broker-resources.ts";
import { stateReader } from "./deployed.ts";
import type { LivePolicies } from "../base/manifest.ts";
import type { BrokerConnection, Rotated } from "../base/target.ts";
import { policiesAfter } from "../change/limits.ts";
import { MIGRATION_PREVIEW } from "../change/markers.ts";
import { retire } from "../change/retire.ts";
import { saveVhostSettings } from "../change/vhost-settings.ts";
import { enforce, failForUser } from "./enforce.ts";
import { Management, withLogin } from "../clients/management.ts";
import { preflight } from "../change/preflight.ts";

export interface BrokerTopologyArgs {
  topology: Topology;
  connection: BrokerConnection;
  /** Each app's password on the broker. */
  passwords?: Record<string, pulumi.Input<string>>;
  /** The apps whose credentials have been rotated. They need no entry in `passwords`. */
  rotated?: Record<string, Rotated<pulumi.Input<string>>>;
  /** What the rules should know about the broker. Nothing is declared until `nodes` nodes are running. */
  broker?: BrokerDescription;
  rules?: Settings;
  /** Leave the vhost in place on destroy, because it holds other people's objects too. Default: false. */
  keepVhost?: boolean;
}

/**
 * A topology as `@pulumi/rabbitmq` resources. It creates nothing if a rule reports an error, or if the change
 * would lose messages or bindings.
 */
export class BrokerTopology extends pulumi.ComponentResource {
  /** Resolves once every binding is in place, and the removed objects are safe to delete. */
  readonly applied: pulumi.Output<void>;
  /** The policies and operator policies that the vhost has after this update, other people's included. */
  readonly policies: pulumi.Output<LivePolicies>;

  constructor(name: string, args: BrokerTopologyArgs, opts: pulumi.ComponentResourceOptions = {}) {
    const { topology, connection, broker = {}, rules: { custom, ...rules } = {} } = args;
    enforce(topologyInput(topology, broker), args.rules, { warnAbout: "objects" });
    const users = new BrokerUsers(name, args);
    // The policy pack reads these inputs, as it cannot read the stack's settings.
    super("oncemq:index:Topology", name, { broker, rules }, opts);

    const objects = compileFor(topology, broker.version);
    const { endpoint, username, cacertFile } = connection;
    const password = pulumi.secret(connection.password);
    const ca = cacertFile === undefined ? undefined : readFileSync(cacertFile, "utf8");
    const preview = pulumi.runtime.isDryRun();
    // A preview that cannot reach the broker yet goes by the topology's own policies.
    let readPolicies = (): Promise<LivePolicies> =>
      Promise.resolve({ policies: objects.policies, operatorPolicies: [] });
    let restoreVhost = (): Promise<void> => Promise.resolve();
    const checked = pulumi
      .all([endpoint, username, password, stateReader(name, this), connection.ready])
      .apply(async ([url, user, password, readState]) => {
        const management = new Management(withLogin(url, { user, password }), { ca });
        const { users: deployedUsers, ...deployed } = await readState();
        users.refuseRollback(deployedUsers);
        const change = { declared: objects, deployed };
        await preflight(management, change, {
          nodes: broker.nodes,
          preview,
          stack: pulumi.getStack(),
          keepVhost: args.keepVhost,
          beforeMigration: preview && process.env[MIGRATION_PREVIEW] === "true",
        }).catch(failForUser);
        if (!preview && !deployed.vhosts.some(({ name }) => name === topology.vhost)) {
          restoreVhost = await saveVhostSettings(management, topology.vhost).catch(failForUser);
        }
        readPolicies = () => policiesAfter(management, change).catch(failForUser);
        return () => retire(management, change).catch(failForUser);
      });
    // Every object needs the provider, so none is registered until the broker has passed its checks.
    const provider = new rabbitmq.Provider(
      name,
      { endpoint, username, password, cacertFile },
      { parent: this, dependsOn: checked.apply(() => []) },
    );

    const resources = createObjects(
      name,
      {
        objects: { ...objects, permissions: users.permissions(objects.permissions) },
        users: users.all,
        keepVhost: args.keepVhost,
        afterVhost: () => restoreVhost().catch(failForUser),
      },
      { parent: this, provider, deletedWith: opts.deletedWith },
    );
    // Pulumi deletes removed resources only after the program has ended without an error.
    const created = pulumi.all(resources.map(({ id }) => id));
    this.applied = preview
      ? pulumi.output(undefined)
      : pulumi.unsecret(pulumi.all([checked, created]).apply(([retireLeaving]) => retireLeaving()));
    // They are read last, because the broker may give a new vhost default operator policies.
    this.policies = pulumi.all([provider.urn, this.applied]).apply(() => readPolicies());
    this.registerOutputs();
  }
}
