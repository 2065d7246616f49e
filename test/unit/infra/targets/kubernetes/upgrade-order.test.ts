import { expect, test } from "vitest";
import { layoutOf, serverManifests } from "../../../../../infra/targets/kubernetes/layout.ts";
import type { BrokerSetup } from "../../../../../infra/targets/kubernetes/rabbitmq/plugin.ts";
import { brokersOf, stepToBegin } from "../../../../../infra/targets/kubernetes/rabbitmq/upgrade-order.ts";
import { defineTopology } from "../../../../../topology/index.ts";

const COMMUNITY: BrokerSetup = { plugin: "community", store: "mnesia", version: "4.2.9" };
const BUNDLED: BrokerSetup = { ...COMMUNITY, plugin: "bundled" };
const KHEPRI: BrokerSetup = { ...BUNDLED, store: "khepri" };
const V43: BrokerSetup = { ...KHEPRI, version: "4.3.5" };
const at = (version: string, setup: BrokerSetup) => ({ ...setup, version });

const settled = (setup: BrokerSetup) => ({ template: setup, started: [setup, setup, setup], ready: 3 });
const rolling = (template: BrokerSetup, ...started: BrokerSetup[]) => ({ template, started, ready: 2 });
type Brokers = ReturnType<typeof settled>;

test.for<[string, Brokers, BrokerSetup, string | undefined]>([
  ["the plugin", settled(COMMUNITY), BUNDLED, "plugin"],
  ["the plugin, with a patch release", settled(at("4.2.5", COMMUNITY)), BUNDLED, "plugin"],
  ["Khepri", settled(BUNDLED), KHEPRI, "store"],
  ["4.3", settled(KHEPRI), V43, "series"],
  ["4.2 from an older series", settled(at("4.1.2", COMMUNITY)), COMMUNITY, "series"],
  ["a patch release, either way", settled(V43), at("4.3.1", V43), undefined],
  ["a step that was interrupted", rolling(BUNDLED, COMMUNITY, BUNDLED), BUNDLED, undefined],
  ["a corrected image", rolling(at("4.3.55", V43), KHEPRI, KHEPRI), V43, undefined],
  ["4.2 again, when no pod has run 4.3", rolling(V43, KHEPRI, KHEPRI), KHEPRI, undefined],
  ["the community plugin again, while a pod has it", rolling(BUNDLED, COMMUNITY, BUNDLED), COMMUNITY, undefined],
  ["another series, when no pod has started", rolling(V43), KHEPRI, undefined],
])("allows %s", ([, brokers, wanted, step]) => {
  expect(stepToBegin(brokers, wanted)).toBe(step);
});

test.for<[string, Brokers, BrokerSetup, RegExp]>([
  ["two steps", settled(COMMUNITY), KHEPRI, /community plugin and Mnesia to the bundled plugin and Khepri.*1\./],
  ["three steps", settled(COMMUNITY), V43, /at once.*1\..*2\..*3\./],
  ["a step before the last has ended", rolling(BUNDLED, COMMUNITY, BUNDLED), KHEPRI, /at once/],
  ["Khepri under the community plugin", settled(COMMUNITY), { ...COMMUNITY, store: "khepri" }, /stops Mnesia.*1\./],
  ["4.3 from an early 4.2", settled(at("4.2.5", KHEPRI)), V43, /runs 4.2.5. First run "up" with RabbitMQ 4.2.9/],
  ["Mnesia again, even in mid-step", rolling(KHEPRI, BUNDLED, BUNDLED), BUNDLED, /no way back/],
  ["the community plugin again", settled(BUNDLED), COMMUNITY, /cannot go back/],
  ["4.2 after one pod has run 4.3", rolling(V43, KHEPRI, V43), KHEPRI, /has run RabbitMQ 4.3.5/],
])("refuses %s", ([, brokers, wanted, reason]) => {
  expect(() => stepToBegin(brokers, wanted)).toThrow(reason);
});

const manifests = (rabbitmq: object): any[] =>
  serverManifests(layoutOf({ kubernetes: { namespace: "queues" }, rabbitmq }, defineTopology({ vhost: "shop" })));

test.for([{ store: "khepri" }, { image: "rabbitmq:4.3.5" }, { ...BUNDLED, version: "4.3.5" }])(
  "settings that cannot work name the order: %j",
  (rabbitmq) => expect(() => manifests(rabbitmq)).toThrow("1. `plugin: bundled` with `store: mnesia`"),
);

test("a pod of the first release runs what the stack was created with, and one that cannot start runs nothing", () => {
  const set = manifests({ plugin: "bundled", store: "mnesia" }).find(({ kind }) => kind === "StatefulSet");
  const { metadata, spec } = set.spec.template;
  const status = (state: object, ready: boolean): any => ({ containerStatuses: [{ state, ready }] });
  const released = { metadata: { labels: metadata.labels }, spec: { containers: [{ name: "", image: "mq:4.2.5" }] } };
  const pods = [
    { ...released, status: status({ running: {} }, true) },
    { metadata, spec, status: status({ running: {} }, false) },
    { metadata, spec, status: status({ waiting: {} }, false) },
  ];
  expect(brokersOf("oncemq-rabbitmq", { sets: [set], pods }, COMMUNITY)).toEqual({
    template: BUNDLED,
    started: [at("4.2.5", COMMUNITY), BUNDLED],
    ready: 1,
  });
  expect(brokersOf("oncemq-rabbitmq", { sets: [], pods: [] }, COMMUNITY)).toBeUndefined();
});
