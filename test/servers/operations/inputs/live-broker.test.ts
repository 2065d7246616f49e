import { execa } from "execa";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { describeNodes } from "../../../../infra/clients/cluster.ts";
import { api, Management, withLogin } from "../../../../infra/clients/management.ts";
import { packagePath } from "../../../../infra/base/package.ts";
import { checkSource } from "../../../../operations/commands/check.ts";
import { importSource } from "../../../../operations/commands/import.ts";
import { readSource } from "../../../../operations/inputs/read-source.ts";
import { compile, defineTopology } from "../../../../topology/index.ts";
import { declare } from "../../../support/declare.ts";
import { sharedBroker, uniqueName } from "../../../support/servers.ts";
import { bind, DEDUP, dedupQueue, exchange, objects, policy, quorum } from "../../../unit/policies/objects.ts";
import { comparable, compileSource } from "../../../unit/topology/round-trip.ts";
import type { TestBroker } from "../../policies/harm.ts";

const vhost = uniqueName("rules/ü #");
const declared = objects([
  { vhosts: [{ name: vhost }] },
  exchange("orders", "topic", {}, { vhost }),
  dedupQueue("payments", { "x-queue-type": "classic" }, { vhost }),
  quorum("出荷", { [DEDUP]: true }, { vhost }),
  bind("orders", "出荷", "order.#", { vhost }),
  // An error with the community plugin alone.
  policy("^payments$", { "max-length": 9, overflow: "reject-publish" }, { vhost }),
]);

let broker: TestBroker;
let url: string;
beforeAll(async () => {
  broker = await sharedBroker();
  url = broker.managementUrls[0]!;
  await declare(broker.management, declared);
  return () => broker.management.delete(api`vhosts/${vhost}`);
});

test("check --live judges a vhost for the plugin that the broker runs", async () => {
  const args = [packagePath("cli/oncemq.js"), "check", "--live", "--vhost", vhost, "--format", "json"];
  const { exitCode, stdout } = await execa(process.execPath, args, {
    env: { RABBITMQ_MANAGEMENT_URL: url },
    reject: false,
  });
  expect(JSON.parse(stdout)).toMatchObject({
    counts: { queues: 2, exchanges: 1, bindings: 1, policies: 1 },
    findings: [{ rule: "dedup-queue-type", vhost, name: "出荷" }, { rule: "broker-version" }],
  });
  expect(exitCode).toBe(1);
});

test("a URL gives the whole broker, with its version, plugin, store and nodes", async () => {
  const { input } = await readSource(`${url}/api/definitions`, {});
  expect(input.broker).toEqual({
    version: expect.stringMatching(/^4\./),
    plugin: "bundled",
    store: expect.stringMatching(/^(khepri|mnesia)$/),
    nodes: 1,
  });
  expect(input.objects.queues).toEqual(expect.arrayContaining(declared.queues));
});

test.for(["bundled", "none"] as const)("the plugin %s is recognised without statistics", async (plugin) => {
  class WithoutStatistics extends Management {
    override get<T>(path: string) {
      return super.get<T>(`${path}${path.includes("?") ? "&" : "?"}disable_stats=true`);
    }
  }
  const management = new WithoutStatistics((await sharedBroker(plugin)).managementUrls[0]!);
  expect(await management.get("nodes")).toEqual([expect.not.objectContaining({ enabled_plugins: expect.anything() })]);
  expect(await describeNodes(management)).toMatchObject({ plugin, nodes: 1 });
});

test("import then compile gives what was declared", async () => {
  const { source } = await importSource(url, { vhost });
  expect(comparable(compileSource(source))).toEqual(comparable(declared));
});

test("a vhost's operator policy counts", async () => {
  const path = api`operator-policies/${vhost}/idle`;
  await broker.management.put(path, {
    pattern: "^payments$",
    "apply-to": "queues",
    definition: { expires: 3_600_000 },
  });
  onTestFinished(() => broker.management.delete(path));
  expect((await checkSource(url, { format: "text", vhost })).report).toMatch(/ttl-drops: Queue "payments"/);
});

test("a wrong password is unreadable input, and is not repeated", async () => {
  const error = await readSource(withLogin(url, { user: "nobody", password: "hunter2" }), {}).catch((error) => error);
  expect(error).toMatchObject({ exitCode: 2, message: expect.stringContaining("401") });
  expect(error.message).not.toContain("hunter2");
});

test("a live topology with a gate has no finding, and comes back whole from an import", async () => {
  const own = uniqueName("gates");
  const queues = {
    payments: { type: "quorum", dedupe: { window: "30d", maxKeys: 5 }, bind: { "amq.topic": "#" } },
  } as const;
  const compiled = compile(defineTopology({ vhost: own, queues }));
  await declare(broker.management, compiled);
  onTestFinished(() => broker.management.delete(api`vhosts/${own}`));
  const { report } = await checkSource(url, { format: "text", vhost: own });
  expect(report.match(/^(error|warning) [\w-]+/gm)).toEqual(["warning broker-version"]);
  const { source } = await importSource(url, { vhost: own });
  expect(comparable(compileSource(source))).toEqual(comparable(compiled));
});
