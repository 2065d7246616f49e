import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { managementAt } from "../../infra/targets/local/rabbitmq.ts";
import { managementOf, withMysql } from "../../operations/support/clients.ts";
import { gateArguments } from "../../topology/gates.ts";
import { ONE_OF_EACH, project, type Project, stockPulumi } from "../support/project.ts";
import { runningPid, stop } from "../support/servers.ts";
import * as observe from "../servers/infra/targets/local/observe.ts";

const topology = {
  vhost: "a shop/ü",
  exchanges: { orders: { type: "topic" } },
  queues: { payments: { dedupe: true, bind: { orders: "order.paid" } } },
  apps: { billing: { consumes: ["payments"] }, shipping: {} },
};

/** Starts `up`, and sends it this signal while the broker boots. */
async function interruptUp(stack: Project, signal: NodeJS.Signals, meanwhile?: () => Promise<void>) {
  const up = stack.oncemq(["up", "--no-demo"]);
  const broker = observe.serverDir(stack, "rabbitmq/rabbitmq-1");
  await expect.poll(() => runningPid(broker), { timeout: 240_000 }).toBeDefined();
  await meanwhile?.();
  up.kill(signal);
  await once(up, "exit");
  return up.exitCode;
}

describe("two projects side by side, with one server of each kind", { timeout: 400_000 }, () => {
  let first: Project;
  let second: Project;
  let env: Record<string, string>;

  beforeAll(() => {
    [first, second] = [project({ topology }), project({ topology })];
  });
  afterAll(() => Promise.all([first.remove(), second.remove()]));

  it("finishes a first up that Ctrl-C or SIGKILL cut short, and lets no second command overlap it", async () => {
    const overlap = async () => expect((await first.oncemq(["down"])).all).toContain("Another oncemq command");
    const exitCodes = await Promise.all([interruptUp(first, "SIGINT", overlap), interruptUp(second, "SIGKILL")]);
    expect(exitCodes).toEqual([130, null]);

    const outputs = await Promise.all([first, second].map((stack) => stack.ok("up", "--no-demo")));
    for (const { all } of outputs) expect(all).toMatch(/ok +Topology +3 queues/);
    env = await first.env();
    expect((await second.env()).AMQP_URLS).not.toBe(env.AMQP_URLS);
  });

  it("destroys a stack whose up was killed, and leaves the other project alone", async () => {
    const others = observe.processesOf(first);
    await stop({ dir: observe.serverDir(second, "rabbitmq/rabbitmq-1") }, "SIGKILL");
    await interruptUp(second, "SIGKILL");
    await second.ok("destroy", "--yes");
    expect(observe.processesOf(second)).toEqual([]);
    expect(observe.processesOf(first)).toEqual(others);
  });

  it("refuses a node count that the data was not made for", async () => {
    first.configure({ rabbitmq: { nodes: 3 } });
    onTestFinished(() => first.configure(ONE_OF_EACH));
    const { exitCode, all } = await first.oncemq(["up"]);
    expect(all).toContain("belongs to 1 RabbitMQ nodes on khepri, and cannot be moved to 3");
    expect(exitCode).not.toBe(0);
  });

  it("stops every process at down, reports a server that cannot start with its log, and keeps the data", async () => {
    await observe.storeData(env, "payments");
    await first.ok("down");
    expect(observe.processesOf(first)).toEqual([]);

    const squatter = createServer((socket) => socket.destroy()).listen(
      Number(new URL(env.MYSQL_URL!).port),
      "127.0.0.1",
    );
    const failed = await first.oncemq(["up"]).finally(() => squatter.close());
    expect(failed.all).toMatch(/mysql did not start[^]*server\.log[^]*Address already in use/);
    expect(failed.exitCode).not.toBe(0);

    await stop({ dir: observe.serverDir(first, "rabbitmq/rabbitmq-1") }, "SIGKILL");
    await first.ok("up", "--refresh");
    expect(await observe.storedData(env, "payments")).toEqual(observe.ALL_KEPT);
  });

  it("adds the outbox to an existing database, and tells the app of it and of a policy's limit", async () => {
    const apps = { ...topology.apps, billing: { ...topology.apps.billing, outbox: true } };
    const manifestAfterUp = async (policies: object) => {
      first.setTopology({ ...topology, apps, policies });
      await first.ok("up");
      return JSON.parse(Buffer.from((await first.env("--app", "billing")).ONCEMQ_TOPOLOGY!, "base64url").toString());
    };
    const cap = { pattern: "^payments$", definition: { "max-length": 9, overflow: "reject-publish" } };
    expect(await manifestAfterUp({ cap })).toMatchObject({ outbox: true, queues: { payments: { bounded: true } } });
    const [databases] = await withMysql(env, (mysql) =>
      mysql.query("SELECT table_schema AS app FROM information_schema.tables WHERE table_name LIKE 'oncemq_outbox%'"),
    );
    expect(databases).toEqual([{ app: "billing" }, { app: "billing" }]);
    expect((await manifestAfterUp({})).queues.payments.bounded).toBe(false);
  });

  it("refuses to replace the bundled plugin while any vhost has a gate, also after down", async () => {
    const management = managementOf(env);
    await management.put("vhosts/theirs");
    await management.put("queues/theirs/a.gate", { durable: true, arguments: gateArguments("a", 1000, 10) });
    await first.ok("down");
    const community = { plugin: "community", store: "khepri", community: { path: "no-such-folder" } };
    first.configure({ rabbitmq: { nodes: 1, ...community } });
    const { all, exitCode } = await first.oncemq(["pulumi", "up", "--yes", "--skip-preview"]);
    first.configure(ONE_OF_EACH);
    expect(all).toMatch(/cannot be replaced while the broker has gates.*"a.gate" in vhost "theirs"/);
    expect(exitCode).not.toBe(0);
    expect(await management.get("queues/theirs/a.gate")).toMatchObject({ type: "oncemq-gate" });
  });

  it("passes a command to the engine", async () => {
    expect((await first.ok("pulumi", "stack", "output", "plugin")).stdout).toBe("bundled");
  });

  it("destroys after down, and signals no process that has taken a server's id", async () => {
    await first.ok("down");
    const stranger = spawn("cat");
    onTestFinished(() => void stranger.kill());
    writeFileSync(observe.serverDir(first, "mysql/mysql/server.pid"), String(stranger.pid));

    await first.ok("down");
    await first.ok("destroy", "--yes");
    stranger.stdin.write("alive");
    expect(String(await once(stranger.stdout, "data"))).toBe("alive");
    expect(observe.processesOf(first)).toEqual([]);
    expect((await first.oncemq(["env"])).all).toContain("is not up");
  });
});

it("finishes a large first up that was killed before it wrote any state", { timeout: 400_000 }, async () => {
  const names = Array.from({ length: 34 }, (_, index) => `queue-${index}`);
  const queues = Object.fromEntries(names.map((name) => [name, { dedupe: true, bind: { orders: name } }]));
  const stack = project({ topology: { ...topology, queues, apps: { billing: { consumes: names } } } });
  onTestFinished(stack.remove);
  const groups = () =>
    ["rabbitmq", "redis", "mysql"].map((kind) => readFileSync(observe.serverDir(stack, `${kind}/spec.json`), "utf8"));
  await interruptUp(stack, "SIGKILL", async () => {
    const { nodes, administrator } = JSON.parse(readFileSync(observe.serverDir(stack, "rabbitmq/spec.json"), "utf8"));
    const declared = () =>
      managementAt(nodes[0].management, administrator)
        .get<unknown[]>("queues")
        .catch(() => []);
    await expect.poll(async () => (await declared()).length, { timeout: 240_000 }).toBeGreaterThan(0);
  });
  const before = groups();
  expect(JSON.parse((await stack.ok("pulumi", "stack", "export")).stdout).deployment?.resources).toBeUndefined();

  expect((await stack.ok("up", "--no-demo")).all).toMatch(/ok +Topology +\d+ queues/);
  expect(groups()).toEqual(before);
  expect(existsSync(observe.serverDir(stack, "choices"))).toBe(false);
  await stack.ok("pulumi", "preview", "--expect-no-changes");
});

describe.skipIf(!stockPulumi)("under the stock CLI (needs ONCEMQ_STOCK_PULUMI)", { timeout: 600_000 }, () => {
  it("brings the same program up, finds nothing to change or refresh, and destroys it", async () => {
    const stack = project();
    onTestFinished(stack.remove);
    await stack.ok("pulumi", "config");
    const stock = async (...args: string[]) => {
      const { exitCode, all } = await stack.stock(args);
      expect(exitCode, all).toBe(0);
    };
    await stock("up", "--yes");
    await stack.ok("verify");
    await stock("refresh", "--yes", "--skip-preview", "--expect-no-changes");
    await stock("preview", "--expect-no-changes");
    await stock("destroy", "--yes", "--skip-preview");
    expect(observe.processesOf(stack)).toEqual([]);
  });
});
