import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { beforeAll, expect, test, vi } from "vitest";
import { assertClusterReady } from "../../infra/clients/cluster.ts";
import type { StackOutputs } from "../../infra/base/outputs.ts";
import { amqpUrls, connectAmqp, managementOf, withMysql } from "../../operations/support/clients.ts";
import { verify } from "../../operations/verify/index.ts";
import { NODE_IMAGE } from "./cluster/images.ts";
import { KUBECONFIG, REGISTRY, SMALL, useNamespace } from "./support/namespace.ts";

const namespace = useNamespace("stack", { create: false });
const BROKERS = [0, 1, 2].map((ordinal) => `oncemq-rabbitmq-${ordinal}`);

const topology = {
  vhost: "shop",
  exchanges: { orders: { type: "topic" } },
  queues: {
    payments: { bind: { orders: "order.paid" }, retry: ["1s"] },
    receipts: { type: "quorum", bind: { orders: "order.paid" } },
    invoices: { type: "quorum", dedupe: { window: "1h", maxKeys: 1000 }, bind: { orders: "order.invoiced" } },
  },
  apps: {
    billing: {
      publishes: ["orders"],
      consumes: ["payments", "receipts", "invoices"],
      outbox: true,
      namespace: namespace.appNamespace,
    },
    leaving: {},
  } as Record<string, object>,
};
const config: Record<string, unknown> = {
  "kubernetes:kubeconfig": KUBECONFIG,
  "oncemq:target": "kubernetes",
  "oncemq:kubernetes": { ...namespace.placement, forwardPort: 10_320 },
  "oncemq:rabbitmq": { ...SMALL.rabbitmq, plugin: "bundled" },
  "oncemq:redis": SMALL.redis,
  "oncemq:mysql": SMALL.mysql,
};

let stack: StackOutputs;

async function up() {
  ({ stack } = await namespace.deployStack({ config, topology }));
}

const failures = async () => (await verify(stack)).filter(({ passed }) => !passed);
const { brokers } = namespace;

beforeAll(up);

test("the cluster forms under Pod Security, and verify passes through every pod from outside", async () => {
  const { metadata } = await namespace.get(`namespace/${namespace.name}`);
  expect(metadata.labels["pod-security.kubernetes.io/enforce"]).toBe("restricted");
  const verdicts = await verify(stack);
  expect(verdicts.filter(({ passed }) => !passed)).toEqual([]);
  for (const name of ["Dedup queue", "Dedup exchange", "Gate"]) {
    expect(verdicts.find(({ check }) => check === name)?.detail).toContain("through 3 nodes stored 3");
  }
});

test("a broker's limits follow from its pod's, and it serves metrics where its annotations say", async () => {
  const limits = () => managementOf(stack.environment).get("nodes?columns=mem_limit,disk_free_limit");
  const expected = { mem_limit: expect.closeTo(2 ** 30 * 0.8 * 0.6, -1), disk_free_limit: 2 ** 30 };
  await expect.poll(limits).toEqual([expected, expected, expected]);

  const [{ metadata }] = await brokers();
  const { "prometheus.io/port": port, "prometheus.io/path": path } = metadata.annotations;
  const proxy = `/api/v1/namespaces/${namespace.name}/pods/${metadata.name}:${port}/proxy${path}`;
  expect(await namespace.kubectl(`get --raw ${proxy}`)).toContain("rabbitmq_identity_info");
});

test("the kit consumes in a pod of the app's own namespace, with nothing but the app's Secret", async () => {
  const there = (args: string, input?: string) =>
    namespace.kubectl(`--namespace ${namespace.appNamespace} ${args}`, input);
  const container = {
    name: "billing",
    image: `${REGISTRY}/${NODE_IMAGE}`,
    command: ["sleep", "infinity"],
    envFrom: [{ secretRef: { name: "oncemq-app-billing" } }],
  };
  const spec = { containers: [container], terminationGracePeriodSeconds: 0 };
  await there("apply --filename -", JSON.stringify({ apiVersion: "v1", kind: "Pod", metadata: { name: "app" }, spec }));
  const entryPoints = [fileURLToPath(new URL("support/billing.ts", import.meta.url))];
  const { outputFiles } = await build({ entryPoints, bundle: true, platform: "node", write: false, logLevel: "error" });
  await there("wait --for condition=Ready pod/app --timeout 3m");

  expect(JSON.parse(await there("exec --stdin app -- timeout 120 node -", outputFiles[0]!.text))).toEqual({
    handled: { payments: 1, receipts: 1 },
    outcomes: { payments: ["processed", "duplicate"], receipts: ["processed", "duplicate"] },
    invoices: ["invoice-1", "invoice-2"],
  });
});

test("MySQL follows the topology: a later app, a new password, and an app that left", async () => {
  const before = stack.apps;
  delete topology.apps.leaving;
  topology.apps.late_comer = {};
  config["oncemq:passwords"] = { "mysql.billing": "a-new-password-for-billing" };
  config["oncemq:rotations"] = { late_comer: { generation: 2, keepPrevious: true } };
  await up();

  const inbox = (environment: Record<string, string>, database: string) =>
    withMysql(environment, async (db) => (await db.query("SELECT id FROM ??.oncemq_inbox", [database]))[0]);
  expect(await inbox(stack.apps.late_comer!, "late_comer")).toEqual([]);
  expect(new URL(stack.apps.late_comer!.MYSQL_URL!).username).toBe("late_comer.2");
  expect(await inbox(stack.apps.billing!, "billing")).toHaveLength(1);
  const [outboxes] = await withMysql(stack.environment, (db) =>
    db.query("SELECT table_schema AS app FROM information_schema.tables WHERE table_name = 'oncemq_outbox'"),
  );
  expect(outboxes).toEqual([{ app: "billing" }]);
  await expect(inbox(stack.apps.late_comer!, "billing")).rejects.toThrow("denied");
  await expect(inbox(before.billing!, "billing")).rejects.toThrow("Access denied");
  // MySQL gives a user that does not exist one of these two answers at random.
  await expect(inbox(before.leaving!, "leaving")).rejects.toThrow(/Access denied|Plugin .* is not loaded/);
  const [accounts] = await withMysql(stack.environment, (db) =>
    db.query("SELECT user AS name FROM mysql.user WHERE user IN ('leaving', 'late_comer')"),
  );
  expect(accounts).toEqual([{ name: "late_comer" }]);
  expect(await inbox(stack.environment, "leaving")).toEqual([]);
});

test("new configuration restarts the brokers one at a time, and the management API answers throughout", async () => {
  const management = managementOf(stack.environment);
  const before = (await brokers()).map(({ metadata }) => metadata.uid);
  config["oncemq:rabbitmq"] = { ...SMALL.rabbitmq, plugin: "bundled", config: { "disk_free_limit.absolute": 123456 } };

  expect(await namespace.fewestReadyBrokers(up, () => management.get("whoami"))).toBe(2);
  expect((await brokers()).filter(({ metadata }) => before.includes(metadata.uid))).toEqual([]);
  await expect
    .poll(() => management.get("nodes?columns=disk_free_limit"))
    .toEqual(BROKERS.map(() => ({ disk_free_limit: 123456 })));
  expect(await failures()).toEqual([]);
  // Each broker fetched the two invoices' keys from the others when it came back.
  expect(await management.get("queues/shop/invoices.gate.3600000.1000")).toMatchObject({
    state: "running",
    gate_keys: 2,
  });
});

test("a broker that is told to stop keeps serving while another is down", async () => {
  const ctl = (command: string) => namespace.kubectl(`exec ${BROKERS[0]} -c rabbitmq -- rabbitmqctl ${command}`);
  const serving = async () => (await connectAmqp(stack.environment, amqpUrls(stack.environment)[2]!)).close();
  await ctl("stop_app");
  // RabbitMQ's own wait for a quorum gives up after 30 seconds.
  await namespace.expectHeld(BROKERS[2]!, { seconds: 45, serving, release: () => ctl("start_app") });
  await expect.poll(failures, { interval: 3000 }).toEqual([]);
});

test("volumes outlive their StatefulSets, and a new stack with new passwords finds its data on them", async () => {
  const message = { routing_key: "order.paid", payload: "kept", payload_encoding: "string" };
  const persistent = { ...message, properties: { delivery_mode: 2 } };
  await managementOf(stack.environment).send("POST", "exchanges/shop/orders/publish", persistent);
  await namespace.kubectl("delete statefulsets --all --cascade=foreground");

  const servers = ["rabbitmq", "erlang-cookie", "redis", "sentinel", "mysql"];
  config["oncemq:passwords"] = Object.fromEntries(servers.map((name) => [name, `another-password-for-${name}`]));
  await up();

  const management = managementOf(stack.environment);
  await vi.waitFor(() => assertClusterReady(management, 3), { timeout: 60_000 });
  await expect.poll(failures, { interval: 3000 }).toEqual([]);
  for (const queue of ["payments", "receipts"]) {
    const take = { count: 5, ackmode: "ack_requeue_false", encoding: "auto" };
    expect(JSON.parse((await management.send("POST", `queues/shop/${queue}/get`, take)).text)).toMatchObject([message]);
  }
  const [rows] = await withMysql(stack.apps.billing!, (db) => db.query("SELECT id FROM oncemq_inbox"));
  expect(rows).toHaveLength(1);
});
