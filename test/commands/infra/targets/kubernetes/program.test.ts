import { beforeAll, describe, expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { OUTBOX_TABLE_SQL } from "../../../../../consumer-kit/stores/mysql/tables.ts";
import { render } from "../../../../../infra/targets/kubernetes/render.ts";
import { defineTopology } from "../../../../../topology/index.ts";
import { type Resource, type Result, runMocked } from "./mocks.ts";

const topology = {
  vhost: "shop",
  exchanges: { orders: { type: "topic" } },
  queues: { payments: { dedupe: true, bind: { orders: "order.paid" } } },
  apps: { checkout: { publishes: ["orders"] }, billing: { consumes: ["payments"], namespace: "money" } },
};
const kubernetes = { namespace: "queues", forwardPort: 10_340 };
const config = { "oncemq:target": "kubernetes", "oncemq:kubernetes": kubernetes };

const BROKERS = "kubernetes:apps/v1:StatefulSet::oncemq-rabbitmq";
const decode = (data: Record<string, string>) =>
  Object.fromEntries(Object.entries(data).map(([key, value]) => [key, Buffer.from(value, "base64").toString()]));
const find = ({ resources }: Result, kind: string, name: string) =>
  resources.find((resource) => resource.type.endsWith(`:${kind}`) && resource.name === name)!;
const ofKubernetes = ({ resources }: Result) => resources.filter(({ type }) => type.startsWith("kubernetes:"));

describe("the program", () => {
  let first: Result;
  beforeAll(async () => {
    first = await runMocked({ config, topology });
    expect(first.error).toBeUndefined();
  }, 120_000);

  test("creates the objects that render prints", () => {
    // Render has no passwords, from which Secrets' values and the Job's revision are made.
    const comparable = (objects: any[]) =>
      objects
        .map((object) => (object.kind === "Secret" ? { ...object, data: Object.keys(object.data).sort() } : object))
        .map((object) => JSON.parse(JSON.stringify(object, (key, value) => (key === "oncemq/revision" ? "" : value))))
        .sort((a, b) => `${a.kind} ${a.metadata.name}`.localeCompare(`${b.kind} ${b.metadata.name}`));
    const printed = parseAllDocuments(render({ kubernetes }, defineTopology(topology as never)));
    expect(comparable(ofKubernetes(first).map(({ inputs }) => inputs))).toEqual(
      comparable(printed.map((document) => document.toJS())),
    );
  });

  test("declares the topology through the forward, after the brokers, and needs no broker to destroy it", () => {
    const provider = find(first, "rabbitmq", "topology");
    expect(provider.inputs).toMatchObject({ endpoint: "http://127.0.0.1:10340", username: "oncemq" });
    expect(find(first, "Topology", "topology").options.dependsOn).toContain(BROKERS);
    const declared = first.resources.filter(({ type }) => type.startsWith("rabbitmq:"));
    expect(declared.map(({ name }) => name)).toContain("topology/shop/payments");
    for (const { options } of declared) expect(options.deletedWith).toBe(BROKERS);
  });

  test("gives each app its own environment, in its namespace, once its user and queues exist", () => {
    expect(find(first, "Secret", "app-checkout").inputs.metadata.namespace).toBe("queues");
    const { inputs, options } = find(first, "Secret", "app-billing");
    expect(inputs.metadata).toMatchObject({ name: "oncemq-app-billing", namespace: "money" });
    expect(decode(inputs.data)).toEqual(first.outputs.apps.billing);
    expect(decode(inputs.data).MYSQL_URL).toMatch(/^mysql:\/\/billing:\w+@oncemq-mysql\.queues\.svc:3306\/billing/);
    expect(options.dependsOn).toEqual(
      expect.arrayContaining([
        "kubernetes:core/v1:NamespacePatch::money",
        "kubernetes:batch/v1:Job::oncemq-mysql-apps",
        "rabbitmq:index/queue:Queue::topology/shop/payments",
      ]),
    );
  });

  test("never deletes a namespace, and never restarts Redis together with its Sentinels", () => {
    for (const name of ["queues", "money"])
      expect(find(first, "NamespacePatch", name).options.retainOnDelete).toBe(true);
    expect(find(first, "StatefulSet", "oncemq-redis").options.dependsOn).toContain(
      "kubernetes:apps/v1:StatefulSet::oncemq-redis-sentinel",
    );
  });

  test("keeps every password out of the plain state", () => {
    const { rabbitmq, redis, mysql } = first.outputs.servers;
    const secrets = ofKubernetes(first).filter(({ inputs }) => inputs.kind === "Secret");
    const hidden = [
      ...[rabbitmq.login.password, redis!.password, redis!.sentinelPassword, mysql!.login.password],
      ...secrets.flatMap(({ inputs }) => Object.values<string>(inputs.data)),
    ];
    const plain = first.resources.map((resource) => resource.plain).join();
    expect(hidden.filter((text) => plain.includes(text))).toEqual([]);
  });

  test("refuses another plugin before the brokers' configuration changes, so that no gate loses its own", async () => {
    const rabbitmq = { plugin: "bundled", store: "mnesia" };
    const state = (await runMocked({ config: { ...config, "oncemq:rabbitmq": rabbitmq }, topology })).resources;
    const second = await runMocked({ config, topology, state });
    expect(second.error).toContain('created with plugin "bundled", which cannot change to "community"');
    expect(ofKubernetes(second).filter(({ name }) => name === "oncemq-rabbitmq")).toEqual([]);
  });

  test("a later app, an outbox and a new password run the Job again and restart nothing, also with an explicit endpoint", async () => {
    const second = await runMocked({
      state: first.resources,
      topology: {
        ...topology,
        apps: { ...topology.apps, late: {}, checkout: { ...topology.apps.checkout, outbox: true } },
      },
      config: {
        ...config,
        "oncemq:kubernetes": { ...kubernetes, managementUrl: "https://broker.test/" },
        "oncemq:passwords": { "mysql.billing": "a-new-password-for-billing" },
      },
    });
    const inputsOf = (result: Result, kind: string) =>
      ofKubernetes(result).flatMap(({ name, inputs }) => (inputs.kind === kind ? [[name, inputs]] : []));
    expect(inputsOf(second, "StatefulSet").sort()).toEqual(inputsOf(first, "StatefulSet").sort());
    expect(inputsOf(second, "Job")).not.toEqual(inputsOf(first, "Job"));
    const sql = decode(find(second, "Secret", "oncemq-mysql-apps").inputs.data)["apps.sql"];
    expect(sql).toContain("CREATE DATABASE IF NOT EXISTS `late`");
    const withOutbox = sql!.split("USE ").filter((part) => part.includes(OUTBOX_TABLE_SQL));
    expect(withOutbox).toEqual([expect.stringMatching(/^`checkout`/)]);
    expect(JSON.stringify(decode(find(first, "Secret", "oncemq-mysql-apps").inputs.data))).not.toContain("outbox");
    expect(sql).toContain("ALTER USER 'billing'@'%' IDENTIFIED BY 'a-new-password-for-billing'");
    expect(find(second, "rabbitmq", "topology").inputs.endpoint).toBe("https://broker.test");
  });
});

test("with Redis users, a rotation adds users on every server and restarts none", { timeout: 120_000 }, async () => {
  const isolated = { ...config, "oncemq:redisAccess": "mixed" };
  const rotations = { billing: { generation: 2, keepPrevious: true } };
  const [first, second] = (await Promise.all(
    [isolated, { ...isolated, "oncemq:rotations": rotations }].map((config) => runMocked({ config, topology })),
  )) as [Result, Result];
  expect([first.error, second.error]).toEqual([undefined, undefined]);
  const printed = parseAllDocuments(render({ kubernetes, redisAccess: "mixed" }, defineTopology(topology as never)));
  for (const name of ["oncemq-redis", "oncemq-redis-sentinel"]) {
    const { inputs, options } = find(second, "StatefulSet", name);
    expect(inputs).toEqual(find(first, "StatefulSet", name).inputs);
    expect(printed.map((document) => document.toJS())).toContainEqual(inputs);
    // The servers that run must know the administrator's password before the first of them restarts.
    expect(options.dependsOn).toContain("kubernetes:batch/v1:Job::oncemq-redis-users");
  }
  const job = (result: Result) => find(result, "Job", "oncemq-redis-users").inputs;
  expect(job(second)).not.toEqual(job(first));

  const secret = (name: string) => decode(find(second, "Secret", name).inputs.data);
  expect(secret("oncemq-redis-users")["redis.users"]!.match(/^\S+/gm)).toEqual([
    '"app.checkout"',
    '"app.billing"',
    '"app.billing.2"',
  ]);
  expect(Object.keys(secret("oncemq-redis-credentials")).sort()).toEqual(["password", "sentinelPassword"]);
  expect(secret("oncemq-redis-credentials").password).not.toBe(second.outputs.environment.REDIS_PASSWORD);
  expect(secret("oncemq-mysql-apps")["apps.sql"]).toContain("NOT IN ('', 'billing', 'billing.2', 'checkout')");
  for (const user of ["shop.billing", "shop.billing.2"]) {
    expect(find(second, "Permissions", `topology/shop/${user}`).inputs.permissions.read).toContain("payments");
  }
  expect(secret("app-billing")).toMatchObject({
    REDIS_USERNAME: "app.billing.2",
    REDIS_SENTINEL_USERNAME: "app.billing.2",
  });
  expect(second.outputs.apps.checkout).toEqual(first.outputs.apps.checkout);
  expect(second.resources.map(({ plain }) => plain).join()).not.toContain(secret("app-billing").REDIS_PASSWORD);
});

describe("a component on its own", () => {
  const args = { placement: { namespace: "data" }, administrator: { user: "admin", password: "first" } };
  const mysql = (changes: object, state?: Resource[]) =>
    runMocked({ component: { type: "MysqlServer", name: "ledger", args: { ...args, ...changes } }, state });

  let first: Result;
  beforeAll(async () => void (first = await mysql({})), 120_000);

  test("names its objects after itself, and creates nothing else", () => {
    expect(find(first, "StatefulSet", "ledger").inputs.metadata.namespace).toBe("data");
    expect(first.resources.filter(({ name }) => !name.startsWith("ledger"))).toEqual([]);
  });

  test.concurrent.each([
    [{ administrator: { user: "admin", password: "second" } }, '"password" of ledger-credentials cannot be changed'],
    [{ settings: { storage: "20Gi" } }, 'created with storage "10Gi", which cannot change to "20Gi"'],
  ])("refuses %j before it touches anything", async (changes, message) => {
    const second = await mysql(changes, first.resources);
    expect(second.error).toContain(message);
    expect(ofKubernetes(second).map(({ name }) => name)).toEqual(["ledger-credentials"]);
  });
});
