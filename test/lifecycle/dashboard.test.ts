/** The dashboard's queries and the delay queue's rule, on a real Prometheus that scrapes a real broker and kit. */
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { execa } from "execa";
import { Registry } from "prom-client";
import { expect, onTestFinished, test } from "vitest";
import { cache, PermanentError, schemaSql } from "../../consumer-kit/index.ts";
import { packagePath } from "../../infra/base/package.ts";
import { freePorts } from "../../infra/targets/local/ports.ts";
import { gate, openStack } from "../servers/consumer-kit/support/stack.ts";
import { scratchDir } from "../support/servers.ts";

const missing = (await execa("prometheus", ["--version"], { reject: false })).failed;
if (missing) console.warn("Skipping the dashboard's test: prometheus is not on PATH.");

const dashboard = JSON.parse(readFileSync(packagePath("alerts/dashboard.json"), "utf8"));
const stack = await openStack();

/** Starts a Prometheus with the shipped rules, and returns a client that fills in the dashboard's variables. */
async function prometheus(registry: Registry) {
  const [port, kitPort] = await freePorts(2);
  const service = createServer(async (_, response) =>
    response.setHeader("content-type", registry.contentType).end(await registry.metrics()),
  ).listen(kitPort, "127.0.0.1");
  const job = (job_name: string, metrics_path: string, target: unknown) => ({
    job_name,
    metrics_path,
    static_configs: [{ targets: [`127.0.0.1:${target}`], labels: { namespace: "test" } }],
  });
  const dir = scratchDir("prometheus");
  const config = {
    global: { scrape_interval: "2s", evaluation_interval: "1s" },
    rule_files: [packagePath("alerts/rules.yml")],
    scrape_configs: [
      job("rabbitmq", "/metrics/per-object", stack.broker.spec.nodes[0]!.prometheus),
      job("billing", "/metrics", kitPort),
    ],
  };
  writeFileSync(join(dir, "prometheus.yml"), JSON.stringify(config));
  const flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", `--web.listen-address=127.0.0.1:${port}`];
  const server = execa("prometheus", flags, { cwd: dir, reject: false });
  onTestFinished(async () => {
    server.kill("SIGKILL");
    await server;
    service.close();
  });

  const variables: Record<string, string> = { namespace: ".*", vhost: stack.vhost, queue: ".*", __rate_interval: "5m" };
  return async (path: string, name: string, expression: string) => {
    const query = new URLSearchParams({ [name]: expression.replace(/\$(\w+)/g, (_, key) => variables[key]!) });
    const { error, data } = (await (await fetch(`http://127.0.0.1:${port}/api/v1/${path}?${query}`)).json()) as any;
    if (error) throw new Error(`${expression}: ${error}`);
    return data;
  };
}

test.skipIf(missing)("every panel shows what happened, and a retry that cannot be forwarded is noticed", async () => {
  const registry = new Registry();
  const get = await prometheus(registry);
  const query = async (expression: string) => (await get("query", "query", expression)).result as any[];
  /** A panel's series, as legend and value. */
  async function panel(title: string) {
    const values: Record<string, number> = {};
    for (const { expr, legendFormat = "value" } of dashboard.panels.find((each: any) => each.title === title).targets) {
      const series = await query(expr);
      expect(series, `${title}: ${expr}`).not.toEqual([]);
      for (const { metric, value } of series) {
        const legend = legendFormat
          .replace("{{vhost}}/", "")
          .replace(/\{\{(\w+)\}\}/g, (_: string, label: string) => metric[label]);
        values[legend] = Number(value[1]);
      }
    }
    return values;
  }
  const shows = (title: string, expected: object) =>
    expect.poll(() => panel(title), { interval: 500 }).toEqual(expected);

  const deployed = await stack.deploy({
    exchanges: { orders: { type: "topic" } },
    queues: {
      payments: { bind: { orders: "paid" }, retry: ["1h"] },
      mails: { dedupe: true, bind: { orders: "mail" }, retry: ["100ms"] },
    },
  });
  // Without this binding, the delay queue has nowhere to forward a retry of mails.
  await stack.withChannel((channel) => channel.unbindQueue("mails", "mails.retry", "ready"));
  for (const statement of schemaSql("mysql")) await stack.rows(statement);
  const kit = await deployed.kit({ metrics: registry, relay: true });
  const tx = await stack.pool.getConnection();
  for (const exchange of ["missing", "orders"]) await kit.outbox.add(tx, exchange, "paid", {}, { orderKey: "k" });
  tx.release();
  const hung = gate();
  onTestFinished(hung.open);
  const options = { guard: cache(), prefetch: 1, stallMs: 200, timeoutMs: 170_000 };
  await kit.consume("mails", options, ({ messageId, attempt }) => {
    if (attempt === 1 && messageId === "fails") throw new Error("not yet");
    if (messageId === "hangs") return hung.opened;
  });
  await kit.consume("payments", { guard: cache() }, ({ messageId }) => {
    if (messageId === "parks") throw new PermanentError("never");
    if (messageId === "waits") throw new Error("not yet");
  });
  const publish = (routingKey: string, messageId: string) => kit.publish("orders", routingKey, {}, { messageId });
  for (const id of ["fails", "hangs", "queued", "queued"]) await publish("mail", id);
  for (const id of ["parks", "waits", "done", "done"]) await publish("paid", id);

  await shows("Work queues", { "mails ready": 1, "mails unacked": 1, "payments ready": 0, "payments unacked": 0 });
  await shows("Delay queues", { "mails.delay.100ms": 1, "payments.delay.1h": 1 });
  await shows("Parked and unroutable", { "mails.parked": 0, "payments.parked": 1, "oncemq.unroutable": 0 });
  await shows("Outbox backlog", { billing: 2 });
  await shows("Failed rows", { billing: 1 });
  await shows("Consumers", { mails: 1, payments: 1 });
  for (const title of ["Parked messages", "Overdue retries", "Stalled consumers"]) await shows(title, { value: 1 });
  for (const title of ["Unsubscribed consumers", "Broker alarms", "Unreachable nodes"])
    await shows(title, { value: 0 });

  // A rate needs an increase between two scrapes.
  await Promise.all([
    publish("mail", "queued"),
    publish("paid", "done"),
    publish("paid", "parks"),
    publish("paid", "waits"),
  ]);
  const positive = expect.toSatisfy((value: number) => value > 0);
  await shows("Duplicates by the layer that stopped them", { cache: positive, broker: positive });
  await shows("Retries and parking", {
    "mails retried": 0,
    "mails parked": 0,
    "payments retried": positive,
    "payments parked": positive,
  });
  await shows("Age of the oldest row", { billing: positive });
  await shows("Handler time", expect.objectContaining({ "payments median": positive, "payments p99": positive }));

  for (const { title } of dashboard.panels.filter(({ targets }: any) => targets)) {
    expect(Object.keys(await panel(title)).join(), title).not.toContain("undefined");
  }
  const choices = dashboard.templating.list.slice(1).map(({ query }: any) => {
    const [, selector, label] = /^label_values\((.*), (\w+)\)$/.exec(query)!;
    return get(`label/${label}/values`, "match[]", selector!);
  });
  expect(await Promise.all(choices)).toEqual([["test"], expect.arrayContaining([stack.vhost]), ["mails", "payments"]]);

  const alerted = async (name: string, filter = "") =>
    (await query(`ALERTS{alertname="${name}"${filter}}`)).map(({ metric }) => metric.queue);
  const stuck = () => alerted("OncemqDelayQueueStuck", ', vhost="$vhost"');
  await expect.poll(stuck).toEqual(["mails.delay.100ms"]);
  await expect.poll(() => alerted("OncemqConsumerStalled")).toEqual(["mails"]);

  // The runbook's remedy: the binding comes back, and the broker forwards the retry by itself.
  await stack.withChannel((channel) => channel.bindQueue("mails", "mails.retry", "ready"));
  hung.open();
  await expect
    .poll(() => kit.seen.outcomes)
    .toContainEqual(expect.objectContaining({ messageId: "fails", status: "processed" }));
  await expect.poll(stuck, { interval: 500 }).toEqual([]);
  await shows("Stalled consumers", { value: 0 });
});
