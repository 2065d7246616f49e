// One stack takes every step of the upgrade. Each outside program that is supplied makes the run more complete.
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { afterAll, beforeAll, expect, test } from "vitest";
import { connect } from "../../consumer-kit/index.ts";
import type { StackOutputs } from "../../infra/base/outputs.ts";
import { brokerVersion, describeNodes } from "../../infra/clients/cluster.ts";
import type { FeatureFlag } from "../../infra/clients/feature-flags.ts";
import { throughForward } from "../../infra/targets/kubernetes/forward/plan.ts";
import { amqpUrls, connectAmqp, managementOf } from "../../operations/support/clients.ts";
import { verify } from "../../operations/verify/index.ts";
import type { Resource } from "../commands/infra/targets/kubernetes/mocks.ts";
import { stockPulumi } from "../support/project.ts";
import { RABBITMQ_43_IMAGE } from "./cluster/images.ts";
import { HOST_ADDRESS, releaseArchive, serveArchive, sha256 } from "./support/mirror.ts";
import { KUBECONFIG, REGISTRY, SMALL, useNamespace } from "./support/namespace.ts";
import { useStockPulumi } from "./support/stock.ts";
import { underTraffic } from "./support/traffic.ts";

const COMMUNITY = HOST_ADDRESS && process.env.ONCEMQ_COMMUNITY_PLUGIN;
const namespace = useNamespace("upgrade", { create: false });
const stock = stockPulumi && useStockPulumi(join(namespace.scratch, "state"));
const { kubectl, brokers } = namespace;

const MNESIA = { plugin: "bundled", store: "mnesia" };
const KHEPRI = { plugin: "bundled", store: "khepri" };
const ON_43 = { ...KHEPRI, image: `${REGISTRY}/${RABBITMQ_43_IMAGE}` };

const window = { window: "1h", maxKeys: 100_000 };
const BACKLOGS = ["held", "held-priority", "held-quorum"];
const HELD = Array.from({ length: 100 }, (_, index) => `held-${index}`);
const routes: Record<string, string> = { classic: "orders", quorum: "events" };
const queues: Record<string, object> = {
  classic: { dedupe: true, bind: { orders: "classic" } },
  quorum: { type: "quorum", bind: { events: "quorum" } },
  held: { dedupe: true, bind: { orders: "held" } },
  "held-priority": { dedupe: true, arguments: { "x-max-priority": 3 }, bind: { orders: "held-priority" } },
  "held-quorum": { type: "quorum", bind: { orders: "held-quorum" } },
};
const topology = () => ({
  vhost: "shop",
  exchanges: { orders: { type: "direct" }, events: { type: "direct", dedupe: window } },
  queues,
  apps: { billing: { publishes: ["orders", "events"], consumes: Object.keys(queues) } },
});
function addGate() {
  queues.gated = { type: "quorum", dedupe: window, bind: { orders: "gated" } };
}

let stack: StackOutputs;
let created: Resource[] | undefined;
let mirror: Awaited<ReturnType<typeof serveArchive>> | undefined;
const management = () => managementOf(stack.environment);

async function up(rabbitmq: object, cancelSignal?: AbortSignal) {
  const config = {
    "kubernetes:kubeconfig": KUBECONFIG,
    "oncemq:target": "kubernetes",
    "oncemq:kubernetes": { ...namespace.placement, forwardPort: 10_360 },
    "oncemq:rabbitmq": { ...SMALL.rabbitmq, ...rabbitmq },
    "oncemq:redis": SMALL.redis,
    "oncemq:mysql": SMALL.mysql,
  };
  if (!stock) {
    const result = await namespace.deployStack({ config, topology: topology(), state: created }, cancelSignal);
    created ??= result.resources;
    stack = result.stack;
    return;
  }
  const source = `import { defineTopology } from "oncemq/topology";\nexport default defineTopology(${JSON.stringify(topology())});`;
  await stock.checkout(config, source);
  await stock.pulumi("stack select --create");
  // A killed update leaves its lock.
  await stock.pulumi("cancel --yes");
  const update = stock.run("pulumi", "up --yes");
  cancelSignal?.addEventListener("abort", () => update.kill("SIGKILL"));
  await update;
  const outputs = await stock.outputs();
  await namespace.forward(outputs.servers.forward!);
  stack = throughForward(outputs, outputs.servers.forward!);
}

const uids = async () => (await brokers()).map(({ metadata }) => metadata.uid as string);
const generation = async () => (await namespace.get("statefulset/oncemq-rabbitmq")).metadata.generation;
const ctl = (ordinal: number, command: string) =>
  kubectl(`exec oncemq-rabbitmq-${ordinal} -c rabbitmq -- rabbitmqctl ${command}`);

async function expectRefusal(rabbitmq: object, reason: RegExp) {
  const before = [await generation(), (await describeNodes(management())).store];
  await expect(up(rabbitmq)).rejects.toThrow(reason);
  expect([await generation(), (await describeNodes(management())).store]).toEqual(before);
}

async function publishHeld(queue: string) {
  const kit = await connect({ env: stack.apps.billing! });
  const sends = HELD.map((messageId, index) => kit.publish("orders", queue, {}, { messageId, priority: index % 4 }));
  return new Set((await Promise.all(sends).finally(() => kit.close())).map(({ status }) => status));
}

/** Kills the update once it has changed the StatefulSet, and `reached` holds. */
async function interrupt(rabbitmq: object, reached = async () => true) {
  const [before, interruption] = [await generation(), new AbortController()];
  const update = up(rabbitmq, interruption.signal);
  await Promise.race([update, expect.poll(async () => (await generation()) > before && reached()).toBe(true)]);
  interruption.abort();
  await expect(update).rejects.toThrow();
}

const setups = async () => (await brokers()).map(({ metadata }) => JSON.parse(metadata.annotations["oncemq/broker"]));

/** Interrupts a step once the last broker's pod has the new settings, and puts the old ones back. */
async function takeBack(step: object, back: object) {
  const before = await setups();
  await underTraffic(stack.apps.billing!, routes, async () => {
    await interrupt(step, async () => (await setups()).some((setup) => !isDeepStrictEqual(setup, before[0])));
    await up(back);
  });
  expect(await setups()).toEqual(before);
  expect((await verify(stack)).filter(({ passed }) => !passed)).toEqual([]);
}

/** Interrupts a step, and runs it again. Every broker must restart, and none beside another. */
async function takeStep(rabbitmq: object) {
  const before = await uids();
  await underTraffic(stack.apps.billing!, routes, async () => {
    const fewestReady = await namespace.fewestReadyBrokers(() => interrupt(rabbitmq).then(() => up(rabbitmq)));
    expect(fewestReady).toBe(2);
  });
  if (stock) await stock.pulumi("preview --expect-no-changes");
  expect((await uids()).filter((uid) => before.includes(uid))).toEqual([]);
  expect((await verify(stack)).filter(({ passed }) => !passed)).toEqual([]);
  // The keys of the waiting messages have come through too.
  for (const queue of ["held", "held-priority"]) expect(await publishHeld(queue)).toEqual(new Set(["duplicate"]));
}

const community = () => ({ community: { mirror: mirror!.url, sha256: sha256(mirror!.archive) } });

beforeAll(async () => {
  if (COMMUNITY) mirror = await serveArchive(releaseArchive(COMMUNITY));
  else addGate();
  await up(COMMUNITY ? community() : MNESIA);
  for (const queue of BACKLOGS) expect(await publishHeld(queue)).toEqual(new Set(["stored"]));
});
afterAll(() => mirror?.close());

test.runIf(COMMUNITY)("an unfinished move to the bundled plugin is taken back (needs ONCEMQ_COMMUNITY_PLUGIN)", () =>
  takeBack(MNESIA, community()),
);

test.runIf(COMMUNITY)("to the bundled plugin (needs ONCEMQ_COMMUNITY_PLUGIN)", async () => {
  expect(await describeNodes(management())).toMatchObject({ plugin: "community", store: "mnesia" });
  await expectRefusal({ plugin: "bundled" }, /at once.*1\. `plugin: bundled` with `store: mnesia`/);
  addGate();
  await takeStep(MNESIA);
  await expect.poll(() => describeNodes(management())).toMatchObject({ plugin: "bundled", store: "mnesia" });
  delete queues.gated;
  await expectRefusal(community(), /cannot go back/).finally(addGate);
});

test("a step is refused out of order, and during an alarm", async () => {
  await expectRefusal(ON_43, /from Mnesia and RabbitMQ 4.2 to Khepri and RabbitMQ 4.3 at once.*2\. `store: khepri`/);
  await ctl(1, "set_vm_memory_high_watermark 0.000001");
  await expect.poll(() => management().get("health/checks/alarms").catch(String)).toContain("memory");
  await expectRefusal(KHEPRI, /needs a healthy cluster.*memory/).finally(() =>
    ctl(1, "set_vm_memory_high_watermark 0.6"),
  );
  await expect.poll(() => management().get("health/checks/alarms").catch(String)).toMatchObject({ status: "ok" });
});

test("to Khepri", async () => {
  routes.gated = "orders";
  await takeStep(KHEPRI);
  expect(await describeNodes(management())).toMatchObject({ store: "khepri" });
  await expectRefusal(MNESIA, /no way back to Mnesia/);
});

test.runIf(HOST_ADDRESS)("a mistyped image of 4.3 is taken back", () =>
  takeBack({ ...ON_43, image: `${ON_43.image}-typo` }, KHEPRI),
);

test.runIf(HOST_ADDRESS && process.env.ONCEMQ_RABBITMQ_43)("to RabbitMQ 4.3 (needs ONCEMQ_RABBITMQ_43)", async () => {
  await management().put("queues/shop/transient", { durable: false });
  await expectRefusal(ON_43, /deprecated feature transient_nonexcl_queues/);
  await management().delete("queues/shop/transient");

  await takeStep(ON_43);
  expect(await brokerVersion(management())).toMatch(/^4\.3\./);
  const flags = await management().get<FeatureFlag[]>("feature-flags");
  expect(flags.filter(({ state, stability }) => stability === "stable" && state !== "enabled")).toEqual([]);
  await expectRefusal(KHEPRI, /has run RabbitMQ 4\.3/);
});

test("the messages that waited through every step are all there, once", async () => {
  const connection = await connectAmqp(stack.environment, amqpUrls(stack.environment)[0]!);
  const channel = await connection.createChannel();
  for (const queue of BACKLOGS) {
    const found = [];
    for (let message; (message = await channel.get(queue));) found.push(message.properties.messageId);
    expect(found.sort()).toEqual(HELD.toSorted());
  }
  await connection.close();
});
