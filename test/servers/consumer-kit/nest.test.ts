// examples/nest and docs/frameworks.md, with Nest's own client and server. Each runs as its app of the topology.
import { Logger } from "@nestjs/common";
import { ClientRMQ, ServerRMQ } from "@nestjs/microservices";
import amqplib from "amqplib";
import { lastValueFrom } from "rxjs";
import { afterAll, expect, onTestFinished, test } from "vitest";
import example from "../../../examples/nest/topology.ts";
import { api } from "../../../infra/clients/management.ts";
import { compile, defineTopology, type Topology } from "../../../topology/index.ts";
import { declare } from "../../support/declare.ts";
import { uniqueName } from "../../support/servers.ts";
import { runScript } from "./support/processes.ts";
import { openStack } from "./support/stack.ts";

Logger.overrideLogger(false);
const { broker, vhost, use, rows, pool, depth, take, withChannel } = await openStack();
const { management } = broker;
const password = uniqueName();
const users: string[] = [];
afterAll(async () => void (await Promise.all(users.map((user) => management.delete(api`users/${user}`)))));

/** Declares a topology with its users, and returns the environment of each app. */
async function deploy(topology: Topology) {
  const objects = compile(topology);
  await declare(management, objects);
  for (const { user, configure, write, read } of objects.permissions) {
    users.push(user);
    await management.put(api`users/${user}`, { password, tags: "" });
    await management.put(api`permissions/${vhost}/${user}`, { configure, write, read });
  }
  return (app: string) => use(topology, app, { user: `${vhost}.${app}`, password }).env;
}

function client(env: Record<string, string>, options: object) {
  const made = new ClientRMQ({ urls: env.AMQP_URLS!.split(","), wildcards: true, persistent: true, ...options });
  onTestFinished(() => made.close().catch(() => {}));
  return made;
}

const envOf = await deploy({ ...example, vhost });
const toOrders = { exchange: "orders", exchangeArguments: { "alternate-exchange": "oncemq.unroutable" } };

test("the service starts, exchanges envelopes with Nest's client and server, and drains on SIGTERM", async () => {
  await rows("CREATE TABLE charges (id VARCHAR(64), cents INT)");
  const service = runScript(new URL("../../../examples/nest/billing.ts", import.meta.url), {
    ...envOf("billing"),
    PORT: "0",
  });
  await expect.poll(() => service.lines).toHaveLength(1);
  const status = async (path: string, method = "GET") =>
    (await fetch(`${service.lines[0]}/${path}`, { method })).status;
  expect(await status("ready")).toBe(200);

  const checkout = client(envOf("checkout"), toOrders);
  const pay = (id: string, cents: unknown) => lastValueFrom(checkout.emit("order.paid", { id, cents }));
  for (const [id, cents] of [
    ["a", 1],
    ["a", 1],
    ["bad", "1"],
  ] as const)
    await pay(id, cents);
  expect((await take("payments.parked"))[0]!.properties.headers!["x-oncemq-reason"]).toBe("invalid");
  await expect.poll(() => rows("SELECT id FROM charges")).toEqual([{ id: "a" }]);

  const mailer = new ServerRMQ({ urls: envOf("mailer").AMQP_URLS!.split(","), queue: "mail", noAssert: true });
  onTestFinished(() => mailer.close());
  const mailed: unknown[] = [];
  mailer.addHandler("invoice.issued", async (data) => void mailed.push(data), true);
  await new Promise((resolve) => void mailer.listen(resolve));
  expect(await status("invoices/a", "POST")).toBe(201);
  await expect.poll(() => mailed).toEqual([{ order: "a" }]);

  // A table lock keeps a handler running while the service shuts down.
  const lock = await pool.getConnection();
  onTestFinished(() => lock.destroy());
  await lock.query("LOCK TABLES charges WRITE");
  await pay("b", 2);
  const waiting = "SELECT 1 FROM information_schema.processlist WHERE db = ? AND info LIKE 'INSERT INTO charges%'";
  await expect.poll(() => rows(waiting, [vhost])).toHaveLength(1);
  service.child.kill("SIGTERM");
  await expect.poll(() => status("ready")).toBe(503);
  await lock.query("UNLOCK TABLES");
  expect([await service.ended, service.errors]).toEqual([expect.toBeOneOf([0, "SIGTERM"]), []]);
  expect(await rows("SELECT id FROM charges ORDER BY id")).toEqual([{ id: "a" }, { id: "b" }]);
  expect(await depth("payments")).toBe(0);
});

test("ClientRMQ is refused without `declares`, even with noAssert", async () => {
  await expect(client(envOf("billing"), { exchange: "invoices", noAssert: true }).connect()).rejects.toThrow(/403/);
});

test("ClientRMQ reaches a dedup exchange as a fanout, and its routing keys still route", async () => {
  const env = await deploy(
    defineTopology({
      vhost,
      exchanges: { tracking: { type: "topic", dedupe: { window: "1m", maxKeys: 100 } } },
      queues: { scans: { bind: { tracking: "parcel.scanned" } } },
      apps: { scanner: { publishes: ["tracking"], declares: true } },
    }),
  );
  await lastValueFrom(
    client(env("scanner"), { exchange: "tracking", exchangeType: "fanout" }).emit("parcel.scanned", 1),
  );
  expect(JSON.parse(String((await take("scans"))[0]!.content))).toEqual({ pattern: "parcel.scanned", data: 1 });
});

test("`declares` permits declaring and deleting what the app uses, and nothing else", async () => {
  const topology = defineTopology({
    vhost,
    exchanges: { out: { type: "topic", unroutable: "return" }, kept: { type: "topic" }, source: { type: "topic" } },
    queues: { jobs: { bind: { source: "job" } }, other: { bind: { out: "#" } } },
    apps: { worker: { publishes: ["out", "kept"], consumes: ["jobs"], declares: true } },
  });
  const connection = await amqplib.connect((await deploy(topology))("worker").AMQP_URLS!.split(",")[0]!);
  onTestFinished(() => connection.close());
  const attempt = async (act: (channel: amqplib.Channel) => Promise<unknown>) =>
    act((await connection.createChannel()).on("error", () => {})).then(
      () => "ok",
      (error) => error.code,
    );
  const jobs = { arguments: compile(topology).queues.find(({ name }) => name === "jobs")!.arguments };
  const kept = { alternateExchange: "oncemq.unroutable" };
  await withChannel(async (channel) => (channel.publish("source", "job", Buffer.from("1")), channel.waitForConfirms()));

  const steps: [string, unknown, Parameters<typeof attempt>[0]][] = [
    ["declare its exchange", "ok", (c) => c.assertExchange("kept", "topic", kept)],
    ["declare its queue", "ok", (c) => c.assertQueue("jobs", jobs)],
    ["declare its exchange with other arguments", 406, (c) => c.assertExchange("kept", "topic")],
    ["declare its queue with other arguments", 406, (c) => c.assertQueue("jobs")],
    ["declare the exchange that feeds its queue", 403, (c) => c.assertExchange("source", "topic", kept)],
    ["declare a new queue", 403, (c) => c.assertQueue("new")],
    ["declare a server-named queue", 403, (c) => c.assertQueue("", { exclusive: true })],
    ["bind its queue", 403, (c) => c.bindQueue("jobs", "source", "job")],
    ["unbind its queue", 403, (c) => c.unbindQueue("jobs", "source", "job")],
    ["delete another queue", 403, (c) => c.deleteQueue("other")],
    ["delete its parked queue", 403, (c) => c.deleteQueue("jobs.parked")],
    ["delete its retry exchange", 403, (c) => c.deleteExchange("jobs.retry")],
    [
      "delete its queue, with a message",
      "ok",
      async (c) => expect(await c.deleteQueue("jobs")).toEqual({ messageCount: 1 }),
    ],
    ["create its queue again, differently", "ok", (c) => c.assertQueue("jobs")],
    ["delete its exchange", "ok", (c) => c.deleteExchange("out")],
    ["create its exchange again, differently", "ok", (c) => c.assertExchange("out", "fanout")],
    ["create a queue with its exchange's name", "ok", (c) => c.assertQueue("out")],
  ];
  const results = [];
  for (const [what, , act] of steps) results.push([what, await attempt(act)]);
  expect(results).toEqual(steps.map(([what, expected]) => [what, expected]));
  expect(await management.get(api`exchanges/${vhost}/out/bindings/source`)).toEqual([]);
});
