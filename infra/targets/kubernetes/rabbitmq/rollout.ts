import * as pulumi from "@pulumi/pulumi";
import { assertClusterReady, describeNodes } from "../../../clients/cluster.ts";
import { enableStableFlags } from "../../../clients/feature-flags.ts";
import { isUnauthorized, type Management } from "../../../clients/management.ts";
import { compareVersions } from "../../../plugins/releases.ts";
import type { RabbitmqSettings } from "../settings.ts";
import { setupOf } from "./plugin.ts";
import { type Brokers, stepToBegin } from "./upgrade-order.ts";

/** Deprecated features that RabbitMQ 4.3 refuses unless its configuration permits them. */
const DENIED_BY_43 = [
  "amqp_address_v1",
  "amqp_filter_set_bug",
  "global_qos",
  "queue_master_locator",
  "transient_nonexcl_queues",
];

/** What an update does on the running brokers before and after Kubernetes restarts them. */
export class Rollout {
  readonly #preview = pulumi.runtime.isDryRun();
  #changesPlugin = false;

  constructor(
    private readonly settings: RabbitmqSettings,
    private readonly connect: () => Promise<Management>,
  ) {}

  /** If the update begins a step of an upgrade, checks its preconditions and enables the feature flags that it needs. */
  async before(brokers: Brokers): Promise<void> {
    const wanted = setupOf(this.settings);
    const step = stepToBegin(brokers, wanted);
    this.#changesPlugin = brokers.started.some(({ plugin }) => plugin !== wanted.plugin);
    if (!step) return;
    const goal = { plugin: "the bundled plugin", store: "Khepri", series: `RabbitMQ ${wanted.version}` }[step];
    const management = await this.#healthy(brokers).catch((cause: Error) => {
      throw new Error(`The move to ${goal} needs a healthy cluster, and has not begun. ${cause.message}`, { cause });
    });
    if (step === "series" && compareVersions(wanted.version, "4.3") >= 0) await this.#refuseDeniedFeatures(management);
    await pulumi.log.warn(`This update moves the brokers to ${goal}. A finished move cannot be undone.`);
    if (!this.#preview) await enableStableFlags(management, { khepri: wanted.store === "khepri" });
  }

  /** In a preview, an unknown result leaves the topology's checks of the broker to the update. */
  async after(): Promise<unknown> {
    const management = await this.connect();
    if (!this.#preview) return this.#finish(management);
    if (this.#changesPlugin) return pulumi.unknown;
    try {
      await management.get("whoami");
      return true;
    } catch (error) {
      if (isUnauthorized(error)) return true;
      // The update that is being previewed may be the one that repairs the broker.
      await pulumi.log.warn(`The broker's checks are left to the update. ${(error as Error).message}`);
      return pulumi.unknown;
    }
  }

  async #finish(management: Management): Promise<void> {
    // A new series brings flags of its own.
    await enableStableFlags(management, { khepri: false });
    if (setupOf(this.settings).store === "khepri" || (await describeNodes(management)).store === "mnesia") return;
    await pulumi.log.warn("The brokers have moved to Khepri, and cannot go back to Mnesia. Set store: khepri.");
  }

  async #healthy({ ready }: Brokers): Promise<Management> {
    const { nodes } = this.settings;
    if (ready < nodes) throw new Error(`Only ${ready} of ${nodes} brokers are ready.`);
    const management = await this.connect();
    await assertClusterReady(management, nodes);
    // Each answers 503 with its reason.
    for (const check of ["alarms", "virtual-hosts"]) await management.get(`health/checks/${check}`);
    return management;
  }

  async #refuseDeniedFeatures(management: Management): Promise<void> {
    const used = await management.get<{ name: string }[]>("deprecated-features/used");
    const key = (name: string): string => `deprecated_features.permit.${name}`;
    const denied = used.find(({ name }) => DENIED_BY_43.includes(name) && !(key(name) in this.settings.config));
    if (!denied) return;
    throw new Error(
      `A client uses the deprecated feature ${denied.name}, which RabbitMQ 4.3 refuses. Change that client, or set ` +
        `"${key(denied.name)}": true under \`config\` in oncemq:rabbitmq.`,
    );
  }
}
