/** A rule over a metric that nobody exports never fires, and promtool cannot know. */
import { readFileSync } from "node:fs";
import { Registry } from "prom-client";
import { afterAll, beforeAll, expect, test } from "vitest";
import { parse, parseAllDocuments } from "yaml";
import { cache, connect, type Kit } from "../../../consumer-kit/index.ts";
import { render } from "../../../infra/targets/kubernetes/render.ts";
import { api } from "../../../infra/clients/management.ts";
import { manifest } from "../../../infra/base/manifest.ts";
import { packagePath } from "../../../infra/base/package.ts";
import { compile } from "../../../topology/compile.ts";
import { defineTopology } from "../../../topology/index.ts";
import { sharedBroker, uniqueName } from "../../support/servers.ts";

const vhost = uniqueName("alerts");
const topology = defineTopology({
  vhost,
  exchanges: { orders: { type: "topic" } },
  queues: {
    payments: { dedupe: true, bind: { orders: "paid" }, retry: ["500ms", "1m"] },
    shipments: { type: "quorum", bind: { orders: "sent" } },
  },
});

const { groups } = parse(readFileSync(packagePath("alerts/rules.yml"), "utf8"));
const rules: { alert?: string; expr: string; annotations?: object }[] = groups.flatMap((group: any) => group.rules);

/** Each metric that a rule reads, with the labels that it matches on, groups by or prints. */
const selectors = rules.flatMap(({ expr, annotations }) => {
  const grouped = [...expr.matchAll(/by \((.*?)\)/g)].flatMap(([, list]) => list!.split(", "));
  const printed = [...JSON.stringify(annotations ?? {}).matchAll(/\$labels\.(\w+)/g)].map(([, label]) => label!);
  // Prometheus adds these three when it scrapes.
  const labels = [...grouped, ...printed].filter((label) => !["namespace", "job", "instance"].includes(label));
  return [...expr.matchAll(/\b((?:rabbitmq|oncemq)_\w+)(?:\{(.*?)\})?/g)].map(([, metric, matcher = ""]) => ({
    metric: metric!,
    labels,
    matcher,
  }));
});

let broker: Awaited<ReturnType<typeof sharedBroker>>;
let kit: Kit;
const registry = new Registry();

/** What the kit exports, and the broker on the path that its pods' annotation names. */
async function scrape(): Promise<string> {
  const { annotations } = parseAllDocuments(render({ kubernetes: { namespace: "queues" } }, topology))
    .map((document) => document.toJS())
    .find(({ kind, metadata }) => kind === "StatefulSet" && metadata.name === "oncemq-rabbitmq").spec.template.metadata;
  const response = await fetch(
    `http://127.0.0.1:${broker.spec.nodes[0]!.prometheus}${annotations["prometheus.io/path"]}`,
  );
  return `${await response.text()}\n${await registry.metrics()}`;
}
let text = "";

/** The labels of each of a metric's series. */
function series(metric: string): Record<string, string>[] {
  return [...text.matchAll(new RegExp(`^${metric}(?:\\{(.*)\\})? `, "gm"))]
    .map(([, labels = ""]) => Object.fromEntries([...labels.matchAll(/(\w+)="(.*?)"/g)].map(([, k, v]) => [k, v])))
    .filter((labels) => (labels.vhost ?? vhost) === vhost);
}

function matches(labels: Record<string, string>, matcher: string): boolean {
  if (!matcher) return true;
  const [, label, operator, value] = /^(\w+)(=~|!~|=)["'](.*)["']$/.exec(matcher)!;
  if (operator === "=") return labels[label!] === value;
  return new RegExp(`^(?:${value!.replaceAll("\\\\", "\\")})$`).test(labels[label!] ?? "") === (operator === "=~");
}

beforeAll(async () => {
  broker = await sharedBroker();
  const { exchanges, queues, bindings } = compile(topology);
  await broker.management.put(api`vhosts/${vhost}`);
  await broker.management.send("POST", "definitions", { exchanges, queues, bindings });

  kit = await connect({
    amqp: broker.amqpUrls(vhost),
    manifest: manifest(topology, "bundled"),
    metrics: registry,
    relay: true,
    env: {},
  });
  // One duplicate for the broker to stop, and one for a guard.
  for (const key of ["paid", "paid", "sent", "sent"]) await kit.publish("orders", key, {}, { messageId: "1" });
  await kit.consume("shipments", { guard: cache() }, () => undefined);
});

afterAll(async () => {
  await kit?.close();
  await broker?.management.delete(api`vhosts/${vhost}`);
});

test("every rule reads a metric of the broker or of the kit, or a rule that records one", () => {
  const recorded = rules.flatMap((rule: any) => rule.record ?? []);
  const functions = ["avg_over_time", "last_over_time"];
  const names = rules.flatMap(({ expr }) => expr.replace(/\{.*?\}/g, "").match(/\b\w+[_:][\w:]+/g) ?? []);
  expect(new Set(names)).toEqual(new Set([...selectors.map(({ metric }) => metric), ...recorded, ...functions]));
});

test.each(selectors)("$metric is exported, with the labels that a rule uses", async (selector) => {
  const found = () => series(selector.metric).find((labels) => matches(labels, selector.matcher));
  // A new queue shows only after its first report.
  await expect.poll(async () => found() ?? ((text = await scrape()), found()), { interval: 500 }).toBeDefined();
  expect(Object.keys(found()!)).toEqual(expect.arrayContaining(selector.labels));
});

test.each([
  ["OncemqMessagesParked", ["oncemq.unroutable", "payments.parked", "shipments.parked"]],
  ["OncemqQueueHasNoConsumer", ["payments", "shipments"]],
  ["OncemqBacklogGrowing", ["payments", "shipments"]],
])("%s picks its queues from those that a topology declares", (alert, expected) => {
  const [, matcher] = /\{(.*?)\}/.exec(rules.find((rule) => rule.alert === alert)!.expr)!;
  const names = compile(topology).queues.map(({ name }) => name);
  expect(names.filter((queue) => matches({ queue }, matcher!)).sort()).toEqual(expected);
});
