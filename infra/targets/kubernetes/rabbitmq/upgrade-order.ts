/** Which step of an upgrade an update is. It goes by the pods, so it also holds after an interrupted update. */
import type { V1Pod, V1PodTemplateSpec } from "@kubernetes/client-node";
import { compareVersions, seriesOf } from "../../../plugins/releases.ts";
import { versionInTag } from "../images.ts";
import type { Workloads } from "../workloads.ts";
import { BROKER_ANNOTATION, type BrokerSetup, UPGRADE_ORDER } from "./plugin.ts";

const NEWEST_42 = "4.2.9";

type Step = "plugin" | "store" | "series";

export interface Brokers {
  /** What the StatefulSet asks for. */
  template: BrokerSetup;
  /** What each pod runs whose broker has started. */
  started: BrokerSetup[];
  ready: number;
}

/** Undefined for a new stack. The first release's pods have no annotation, and run what they were `createdWith`. */
export function brokersOf(name: string, { sets, pods }: Workloads, createdWith: BrokerSetup): Brokers | undefined {
  const template = sets.find(({ metadata }) => metadata?.name === name)?.spec?.template;
  if (!template) return undefined;
  const setupOf = ({ metadata, spec }: V1PodTemplateSpec): BrokerSetup => ({
    ...createdWith,
    version: versionInTag(spec?.containers[0]?.image ?? "") ?? createdWith.version,
    ...(JSON.parse(metadata?.annotations?.[BROKER_ANNOTATION] ?? "{}") as Partial<BrokerSetup>),
  });
  const own = pods.filter(({ metadata }) => metadata?.labels?.["app.kubernetes.io/instance"] === name);
  return {
    template: setupOf(template),
    started: own.filter(hasStarted).map(setupOf),
    ready: own.filter(isReady).length,
  };
}

function hasStarted({ status }: V1Pod): boolean {
  const { state, lastState } = status?.containerStatuses?.[0] ?? {};
  return Boolean(state?.running ?? state?.terminated ?? lastState?.terminated);
}

function isReady({ metadata, status }: V1Pod): boolean {
  return !metadata?.deletionTimestamp && status?.containerStatuses?.[0]?.ready === true;
}

const ASPECTS: Record<Step, (setup: BrokerSetup) => string> = {
  plugin: ({ plugin }) => `the ${plugin} plugin`,
  store: ({ store }) => (store === "khepri" ? "Khepri" : "Mnesia"),
  series: ({ version }) => `RabbitMQ ${seriesOf(version)}`,
};

/**
 * The step that this update begins. Undefined if it is no step, continues one, or takes back one that can still be
 * taken back. Throws for a step out of order.
 */
export function stepToBegin({ template, started }: Brokers, wanted: BrokerSetup): Step | undefined {
  // While no broker has started, as after a mistyped image, any version may take the place of the template's.
  const running = started.length > 0 ? started : [{ ...template, version: wanted.version }];
  const differs = (step: Step, setup: BrokerSetup): boolean => ASPECTS[step](setup) !== ASPECTS[step](wanted);
  const steps = (["plugin", "store", "series"] as const).filter((step) => running.some((each) => differs(step, each)));
  refuseGoingBack(running, template, wanted);

  const [step] = steps;
  if (step === undefined) return undefined;
  if (steps.length > 1) {
    const from = steps.map((each) => ASPECTS[each](running.find((setup) => differs(each, setup)) as BrokerSetup));
    const to = steps.map((each) => ASPECTS[each](wanted));
    const hint = step === "plugin" && steps.includes("store") ? " Khepri is the bundled plugin's default store." : "";
    throw new Error(
      `This update would move the brokers from ${from.join(" and ")} to ${to.join(" and ")} at once.${hint} ${UPGRADE_ORDER}`,
    );
  }
  if (step === "store" && wanted.plugin === "community") {
    throw new Error(`The move to Khepri stops Mnesia, in which the community plugin keeps its keys. ${UPGRADE_ORDER}`);
  }
  const outdated = running.find(({ version }) => compareVersions(version, NEWEST_42) < 0);
  if (step === "series" && compareVersions(wanted.version, "4.2") > 0 && outdated) {
    throw new Error(
      `RabbitMQ ${seriesOf(wanted.version)} must follow the newest 4.2, and a broker runs ${outdated.version}. ` +
        `First run "up" with RabbitMQ ${NEWEST_42} or a later 4.2.`,
    );
  }
  const isTakenBack = step === "plugin" && wanted.plugin === "community";
  return differs(step, template) && !isTakenBack ? step : undefined;
}

function refuseGoingBack(running: BrokerSetup[], template: BrokerSetup, wanted: BrokerSetup): void {
  // The template names Khepri only once the metadata has moved.
  if (template.store === "khepri" && wanted.store === "mnesia") {
    throw new Error("The brokers have moved to Khepri, and RabbitMQ has no way back to Mnesia. Set store: khepri.");
  }
  if (wanted.plugin === "community" && running.every(({ plugin }) => plugin === "bundled")) {
    throw new Error(
      "The brokers have moved to the bundled plugin, and cannot go back: without it, a vhost that has a gate " +
        "does not start. Set plugin: bundled.",
    );
  }
  const newer = running.find(({ version }) => compareVersions(version, seriesOf(wanted.version)) > 0);
  if (newer) {
    throw new Error(
      `A broker has run RabbitMQ ${newer.version}, whose data ${wanted.version} cannot read. ` +
        `Set an image of RabbitMQ ${seriesOf(newer.version)}.`,
    );
  }
}
