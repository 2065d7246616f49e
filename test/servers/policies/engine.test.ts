// The rules under the real Pulumi engine: in the component, and in the pack.
import { relative } from "node:path";
import { beforeAll, describe, expect, test, type TestContext } from "vitest";
import { api } from "../../../infra/clients/management.ts";
import { packagePath } from "../../../infra/base/package.ts";
import { project, type Project, stockPulumi } from "../../support/project.ts";
import { sharedBroker, uniqueName } from "../../support/servers.ts";
import type { TestBroker } from "./harm.ts";

let broker: TestBroker;
beforeAll(async () => void (broker = await sharedBroker()));

const PRELUDE = `
import * as pulumi from "@pulumi/pulumi";
import * as rabbitmq from "@pulumi/rabbitmq";
import { BrokerTopology } from "oncemq/infra";
import { defineTopology } from "oncemq/topology";
`;

/** A project whose program has `connection` and `name`, that of a vhost which does not exist yet. */
function program({ onTestFinished }: TestContext, body: string) {
  const name = uniqueName("rules");
  const { user: username, password } = broker.spec.administrator;
  const connection = { endpoint: broker.management.endpoint, username, password };
  const stack = project({ settings: {} });
  stack.write("program.ts", `${PRELUDE}const { name, connection } = ${JSON.stringify({ name, connection })};${body}`);
  onTestFinished(() => broker.management.delete(api`vhosts/${name}`));
  return { stack, name, vhostExists: async () => Boolean(await broker.management.find(api`vhosts/${name}`)) };
}

const pack = ({ dir }: Project) => ["--policy-pack", relative(dir, packagePath("policies"))];
const pulumi = (stack: Project, ...args: string[]) => stack.oncemq(["pulumi", ...args, "--color=never"]);

/** Each finding of the pack as "SEVERITY RULE NAME". */
const findings = (output: string) =>
  // The engine's progress lines repeat some of its report.
  [
    ...output
      .slice(output.search(/^(Policies|Diagnostics):/m))
      .matchAll(/\b(error|warning) ([a-z-]+): (?:Queue |Exchange |Binding )?"(.*?)"/g),
  ]
    .map((match) => match.slice(1).join(" "))
    .sort();

const RAW = `
const provider = new rabbitmq.Provider("broker", connection);
const vhost = new rabbitmq.VHost("vhost", { name }, { provider }).name;
const queue = (name, settings) =>
  new rabbitmq.Queue(name, { name, vhost, settings: { durable: true, ...settings } }, { provider });
const json = (args) => ({ argumentsJson: JSON.stringify(args) });
`;

const FAULTY = `${RAW}
queue("strings", { arguments: { "x-message-ttl": "60000" } });
queue("quorum", json({ "x-queue-type": "quorum", "x-message-deduplication": true, "x-delivery-limit": -1 }));
queue("nowhere", { arguments: { "x-dead-letter-exchange": "missing" } });

const dead = new rabbitmq.Exchange("dead", { name: "dead", vhost, settings: { type: "fanout", durable: true } }, { provider });
const destination = queue("parked", {}).name;
new rabbitmq.Binding("parked", { vhost, source: dead.name, destination, destinationType: "queue" }, { provider });
queue("sound", json({ "x-message-ttl": 60000, "x-dead-letter-exchange": "dead" }));
`;

function expectFaults({ all, exitCode }: { all: string; exitCode?: number }) {
  expect(findings(all), all).toEqual([
    "error argument-value strings",
    "error dead-letter-target-exists nowhere",
    "error dedup-queue-type quorum",
  ]);
  expect(all).toContain("`arguments` sends only strings");
  expect(exitCode).toBeGreaterThan(0);
}

describe.concurrent("under the engine", () => {
  test("the component stops a bare `up` on an error, before anything is created", async (context) => {
    const { stack, vhostExists } = program(
      context,
      `const queues = { sound: {}, payments: { type: "quorum", arguments: { "x-message-deduplication": true } } };
      new BrokerTopology("shop", { topology: defineTopology({ vhost: name, queues }), connection });`,
    );
    const { all, exitCode } = await pulumi(stack, "up", "--yes", "--skip-preview");
    expect(findings(all), all).toEqual(["error dedup-queue-type payments"]);
    expect(all).not.toMatch(/rabbitmq:index|^\s+at /m);
    expect(exitCode).toBeGreaterThan(0);
    expect(await vhostExists()).toBe(false);
  });

  test("the component leaves the settings of a vhost that exists as they are", async (context) => {
    const { stack, name } = program(
      context,
      `new BrokerTopology("shop", { topology: defineTopology({ vhost: name, queues: { mine: {} } }), connection });`,
    );
    const theirs = { description: "Ours too", tags: ["production"], default_queue_type: "quorum" };
    await broker.management.put(api`vhosts/${name}`, theirs);
    const { all, exitCode } = await pulumi(stack, "up", "--yes");
    expect(exitCode, all).toBe(0);
    expect(await broker.management.get(api`vhosts/${name}`)).toMatchObject(theirs);
  });

  test("a whole stack stops before its servers are started", async () => {
    const queues = { payments: { arguments: { "x-dead-letter-exchange": "missing" } } };
    const stack = project({ topology: { vhost: "shop", queues } });
    const { all, exitCode } = await pulumi(stack, "up", "--yes", "--skip-preview");
    expect(findings(all), all).toEqual(["error dead-letter-target-exists payments"]);
    expect(new Set(all.match(/(?<=^ \+ +)\S+:\S+/gm))).toEqual(new Set(["pulumi:pulumi:Stack"]));
    expect(exitCode).toBeGreaterThan(0);
  });

  test("the pack stops `up` on raw resources, alone and together, and nothing is created", async (context) => {
    const { stack, vhostExists } = program(context, FAULTY);
    expectFaults(await pulumi(stack, "up", "--yes", ...pack(stack)));
    expect(await vhostExists()).toBe(false);
  });

  test.skipIf(!stockPulumi)("so does the stock CLI with its provider (needs ONCEMQ_STOCK_PULUMI)", async (context) => {
    const { stack, vhostExists } = program(context, FAULTY);
    await stack.ok("pulumi", "stack", "init", "local");
    expectFaults(await stack.stock(["up", "--yes", "--color=never", ...pack(stack)]));
    expect(await vhostExists()).toBe(false);
  });

  test("without a preview, the pack still refuses a resource that is wrong by itself", async (context) => {
    const { stack, name } = program(
      context,
      `${RAW}queue("quorum", json({ "x-queue-type": "quorum", "x-message-deduplication": true }));`,
    );
    const { all, exitCode } = await pulumi(stack, "up", "--yes", "--skip-preview", ...pack(stack));
    expect(findings(all), all).toEqual(["error dedup-queue-type quorum"]);
    expect(exitCode).toBeGreaterThan(0);
    expect(await broker.management.get(api`queues/${name}`)).toEqual([]);
  });

  test("the pack reports unknown values as unchecked, and obeys its configuration", async (context) => {
    const { stack } = program(
      context,
      `${RAW}
      const later = new rabbitmq.VHost("later", { name: name + "-later" }, { provider }).id;
      queue("value", { arguments: { "x-dead-letter-exchange": later } });
      queue("whole", { argumentsJson: later.apply(() => "{}") });
      queue("waived", { arguments: { "x-max-length": "5" } });
      queue("lowered", json({ "x-queue-type": "quorum", "x-message-deduplication": true, "x-delivery-limit": -1 }));`,
    );
    const waivers = ["waived", "gone"].map((name) => ({ rule: "argument-value", name, reason: "A test." }));
    stack.write("pack.json", JSON.stringify({ settings: { severity: { "dedup-queue-type": "warning" }, waivers } }));
    const { all, exitCode } = await pulumi(stack, "preview", ...pack(stack), "--policy-pack-config", "pack.json");
    expect(findings(all), all).toEqual([
      "warning dedup-queue-type lowered",
      "warning unchecked value",
      "warning unchecked whole",
      "warning unused-waiver gone",
    ]);
    expect(all).toMatch(/"value" .* not checked by .*dead-letter-target-exists.* cannot tell x-dead-letter-exchange/);
    expect(exitCode).toBe(0);
  });

  test("the example's first preview, with no broker yet, has no finding but the broker's version", async () => {
    const stack = project({ settings: {} });
    const { all, exitCode } = await pulumi(stack, "preview", ...pack(stack));
    expect(all).toMatch(/rabbitmq:index:Binding .* create/);
    expect(all).toMatch(/^Policies:\n.*oncemq@/m);
    expect(new Set(all.match(/(?<=warning: )[\w-]+/g))).toEqual(new Set(["broker-version"]));
    expect(all).not.toMatch(/unchecked|advisory|mandatory/);
    expect(exitCode).toBe(0);
  });
});
