// The commands as a user runs them, on an `existing` stack. Each test goes on from the one before.
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { parseEnv } from "node:util";
import { execa } from "execa";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { connect } from "../../consumer-kit/index.ts";
import { api } from "../../infra/clients/management.ts";
import { project, stockPulumi } from "../support/project.ts";
import { ids, idsOf, openVhost, traffic, type Vhost } from "../servers/operations/support.ts";

const shop = ({
  payments = {},
  window = "1m",
  old = true,
}: { payments?: object; window?: string; old?: boolean } = {}) => ({
  exchanges: { orders: { type: "topic", dedupe: { window, maxKeys: 10_000 } } },
  queues: {
    payments: { dedupe: true, bind: { orders: "order.*" }, retry: ["1s", "1h"], ...payments },
    ...(old && { old: { plain: true, bind: { orders: "old.*" } } }),
  },
});
const LINE = { exchange: "orders", queue: "payments", everyMs: 25 };

function existingStack(stock: boolean) {
  const cleanUps: (() => Promise<unknown>)[] = [];
  const self = {
    vhost: undefined as unknown as Vhost,
    project: undefined as unknown as ReturnType<typeof project>,
    env: {
      PULUMI_BACKEND_URL: "file://.",
      PULUMI_CONFIG_PASSPHRASE: "a passphrase",
      ...(stock && {
        PATH: `${stockPulumi}:${process.env.PATH}`,
        PULUMI_SKIP_UPDATE_CHECK: "true",
        PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION: "true",
      }),
    } as Record<string, string>,
    set: (topology: object) => self.project.setTopology({ vhost: self.vhost.vhost, ...topology }),
    oncemq: (...args: string[]) => self.project.oncemq([...args, "--stack", "shared"], { env: self.env }),
    pulumi: (...args: string[]) =>
      stock
        ? execa(join(stockPulumi!, "pulumi"), [...args, "--stack", "shared"], {
            cwd: self.project.dir,
            env: self.env,
            all: true,
            reject: false,
          })
        : self.oncemq("pulumi", ...args),
    update: () => self.pulumi("up", "--yes", "--skip-preview"),
  };
  beforeAll(async () => {
    self.vhost = await openVhost((cleanUp) => cleanUps.unshift(cleanUp));
    self.project = project({ topology: {}, settings: {} });
    self.env.PULUMI_HOME = join(self.project.dir, ".home");
    const { nodes, administrator } = self.vhost.broker.spec;
    const rabbitmq = {
      endpoint: self.vhost.management.endpoint,
      amqp: [`amqp://127.0.0.1:${nodes[0]!.amqp}`],
      username: administrator.user,
      password: administrator.password,
    };
    self.project.configure({ target: "existing", rabbitmq }, "shared");
    await ok(self.pulumi("stack", "init"));
  });
  afterAll(async () => {
    for (const cleanUp of cleanUps) await cleanUp();
    await self.project.remove();
  });
  return self;
}

async function ok(command: PromiseLike<{ exitCode?: number; all?: unknown }>) {
  const { exitCode, all } = await command;
  expect(exitCode, String(all)).toBe(0);
  return String(all);
}

async function refused(command: PromiseLike<{ exitCode?: number; all?: unknown }>) {
  const { exitCode, all } = await command;
  expect(exitCode, String(all)).not.toBe(0);
  expect(all).not.toMatch(/^\s+at .*:\d+/m);
  return String(all);
}

function dayTwo(stock: boolean) {
  const stack = existingStack(stock);
  const quorum = { dedupe: false, type: "quorum" };

  it("adopts the queues that are there, with their messages", async () => {
    await stack.vhost.deploy(shop());
    await stack.vhost.management.put(api`queues/${stack.vhost.vhost}/theirs`, { durable: true });
    await stack.vhost.send("", "theirs", ids(9));
    await stack.vhost.send("orders", "order.paid", ids(5));
    await stack.vhost.send("orders", "old.news", ["old"]);
    stack.set(shop({ payments: { maxLength: 5 } }));
    expect(await refused(stack.pulumi("preview"))).toContain('Queue "payments" is already on the broker, and differs');
    stack.set(shop());
    await ok(stack.update());
    expect(await stack.vhost.ready("payments")).toBe(5);
  });

  it("tells the kit of a limit that an operator added, so that no refusal passes for a duplicate", async () => {
    const path = api`operator-policies/${stack.vhost.vhost}/cap`;
    const definition = { "max-length": 5, overflow: "reject-publish" };
    await stack.vhost.management.put(path, { pattern: "^payments$", "apply-to": "queues", definition });
    expect(await refused(stack.oncemq("status"))).toContain('has the limit max-length 5 from policy "cap"');
    await ok(stack.update());
    const kit = await connect({ env: parseEnv((await stack.oncemq("env")).stdout) });
    const publish = kit.publish("payments.retry", "ready", {}, { timeoutMs: 2000 });
    await expect(publish.finally(() => kit.close())).rejects.toThrow();
    await ok(stack.oncemq("status"));
    await stack.vhost.management.delete(path);
  });

  it("refuses to replace or remove a queue with --skip-preview, and leaves the broker and the outputs alone", async () => {
    const before = await stack.vhost.names();
    stack.set(shop({ payments: { ...quorum, retry: ["9s"] }, old: false }));
    const output = await refused(stack.update());
    expect(output).toContain("Run: oncemq migrate payments --stack shared");
    expect(output).toContain('Queue "old" would be deleted with 1 message');
    expect(await stack.vhost.names()).toEqual(before);

    await stack.vhost.send("payments.retry", "delay.1h", ["waiting0", "waiting1"]);
    const status = await ok(stack.oncemq("status"));
    expect(status).toMatch(/payments +5 +0 +0 +2 +0\n/);
    expect(status).toMatch(/Drift\n +The queue "theirs" is on the broker, but is not declared.$/);
  });

  it("deletes nothing when a message reaches a queue after the guard found it empty", async () => {
    await stack.vhost.drain("old");
    stack.set(shop({ old: false }));
    const update = stack.update();
    const isBound = async () => (await stack.vhost.names()).some((name) => name.includes('to queue "old"'));
    await expect.poll(isBound, { timeout: 150_000, interval: 200 }).toBe(false);
    await stack.vhost.send("", "old", ["late"]);
    expect(await refused(update)).toContain('deleted nothing, because "old" did not become empty');
    expect(await isBound()).toBe(true);
    expect(idsOf(await stack.vhost.drain("old"))).toEqual(["late"]);
  });

  it("migrates under traffic through a kill, and then changes a window, a schedule and removes an empty queue", async () => {
    stack.set(shop({ payments: { ...quorum, retry: ["1s"] }, window: "1h", old: false }));
    const running = await traffic(stack.vhost, shop(), LINE);

    // As an `up` on another machine holds the backend's lock, and then as a killed one on this machine does.
    const locks = join(stack.project.dir, ".pulumi/locks/organization/oncemq/shared");
    const lockAs = (host: string) => {
      mkdirSync(locks, { recursive: true });
      const holder = { pid: 2 ** 22 + 1, username: "someone", hostname: host, timestamp: new Date().toISOString() };
      writeFileSync(join(locks, "other.json"), JSON.stringify(holder));
    };
    const before = await stack.vhost.names();
    lockAs("elsewhere");
    const first = stack.oncemq("migrate", "payments");
    for await (const line of first.iterable({ from: "stderr" })) {
      if (line.includes("Waiting for another Pulumi command")) {
        expect((await stack.vhost.names()).filter((name) => !name.includes("migrating"))).toEqual(before);
        lockAs(hostname());
      }
      if (line.includes('Declare "payments"')) first.kill("SIGKILL");
    }
    expect((await first).signal, (await first).all).toBe("SIGKILL");
    expect(() => readFileSync(join(locks, "other.json"))).toThrow("ENOENT");
    rmSync(locks, { recursive: true, force: true });

    expect(await refused(stack.update())).toContain("was cut short. Finish it: oncemq migrate payments");
    const halfway = await stack.vhost.names();
    expect(await ok(stack.oncemq("migrate", "payments", "--dry-run"))).toMatch(
      /would be finished[^]*removes the queue old/,
    );
    expect(await stack.vhost.names()).toEqual(halfway);
    await ok(stack.oncemq("migrate", "payments"));

    const { confirmed, failed } = await running.stop();
    expect(failed).toEqual([]);
    await expect.poll(() => running.missing([...confirmed, ...ids(5), ...ids(2, "waiting")])).toEqual([]);
    expect(idsOf(await stack.vhost.drain("oncemq.unroutable"))).toEqual([]);
    expect((await stack.vhost.names()).filter((name) => !name.startsWith("from"))).toEqual([
      ...["oncemq.unroutable", "orders", "orders.dedupe.1h.10000", "orders.routed", "payments.retry"].map(
        (name) => `exchanges: ${name}`,
      ),
      ...["oncemq.unroutable", "payments", "payments.delay.1s", "payments.parked", "theirs"].map(
        (name) => `queues: ${name}`,
      ),
    ]);
    await ok(stack.pulumi("preview", "--expect-no-changes"));
  }, 400_000);
}

function toGates(stock: boolean) {
  const stack = existingStack(stock);
  const dedupe = (window: string) => ({ window, maxKeys: 10_000 });
  const gated = (window?: string) => ({
    exchanges: { orders: { type: "topic", keepRouter: true } },
    queues: shop({ payments: { type: "quorum", dedupe: window ? dedupe(window) : false }, old: false }).queues,
  });

  it("moves from a dedup exchange and a dedup queue to a gate, then changes, removes and adds it, under traffic", async () => {
    stack.set(shop({ old: false }));
    await ok(stack.update());
    const running = await traffic(stack.vhost, shop({ old: false }), LINE);
    stack.set(gated("1m"));
    await ok(stack.oncemq("migrate", "payments"));
    for (const window of ["1h", undefined, "1m"]) {
      stack.set(gated(window));
      await ok(stack.update());
    }
    const { confirmed, failed } = await running.stop();
    expect(failed).toEqual([]);
    await expect.poll(() => running.missing(confirmed)).toEqual([]);
    expect(await stack.vhost.ready("oncemq.unroutable")).toBe(0);
  }, 280_000);

  it("shows and verifies the gate, refreshes with no change, and destroys it before its queue", async () => {
    expect(await ok(stack.oncemq("status"))).toMatch(/Gates\n.*\n +payments +1m +\d+ +10000 +running\n\nNo drift/);
    expect(await ok(stack.oncemq("verify"))).toMatch(/ok +Gate +2 publishes of 1 keys through 1 nodes stored 1/);
    await ok(stack.pulumi("preview", "--refresh", "--expect-no-changes"));
    const output = await ok(stack.pulumi("destroy", "--yes", "--skip-preview", "--color=never"));
    expect(output).toMatch(/:Queue .*\/payments\.gate\S+ deleted [^]*:Queue .*\/payments deleting \(0s\)/);
    expect(await stack.vhost.management.get(api`queues/${stack.vhost.vhost}`)).toEqual([]);
  });
}

describe("gates under the embedded engine", () => toGates(false));
describe.skipIf(!stockPulumi)("gates under the stock CLI (needs ONCEMQ_STOCK_PULUMI)", () => toGates(true));
describe("day two under the embedded engine", () => dayTwo(false));
describe.skipIf(!stockPulumi)("day two under the stock CLI (needs ONCEMQ_STOCK_PULUMI)", () => dayTwo(true));
