import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { throughForward } from "../../infra/targets/kubernetes/forward/plan.ts";
import type { StackOutputs } from "../../infra/base/outputs.ts";
import { packagePath } from "../../infra/base/package.ts";
import { amqpUrls, connectAmqp, managementOf, withMysql } from "../../operations/support/clients.ts";
import example from "../../examples/topology.ts";
import { stockPulumi } from "../support/project.ts";
import { asUser } from "../support/redis.ts";
import { HOST_ADDRESS, releaseArchive, serveArchive, sha256 } from "./support/mirror.ts";
import { SMALL, useNamespace } from "./support/namespace.ts";
import { useStockPulumi } from "./support/stock.ts";
import { underTraffic } from "./support/traffic.ts";

const COMMUNITY = process.env.ONCEMQ_COMMUNITY_PLUGIN;
if (!stockPulumi)
  console.warn("Skipped the run with stock Pulumi: ONCEMQ_STOCK_PULUMI names no folder with its programs.");
else if (!COMMUNITY || !HOST_ADDRESS) console.warn("Skipped the community plugin: the bundled one takes its place.");

describe.runIf(stockPulumi)("the stock Pulumi CLI with the official providers", () => {
  const namespace = useNamespace("stock", { create: false });
  const config: Record<string, any> = {
    "oncemq:target": "kubernetes",
    "oncemq:kubernetes": namespace.placement,
    "oncemq:rabbitmq": { ...SMALL.rabbitmq, plugin: "bundled" },
    "oncemq:redis": SMALL.redis,
    "oncemq:mysql": SMALL.mysql,
  };
  const { run, pulumi, oncemq, outputs, ...stock } = useStockPulumi(join(namespace.scratch, "state"));
  let mirror: Awaited<ReturnType<typeof serveArchive>> | undefined;
  let change = "";

  async function checkout() {
    const topology = await readFile(packagePath("examples/topology.ts"), "utf8");
    await stock.checkout(config, change ? changed(topology) : topology);
  }

  const changed = (topology: string) =>
    topology
      .replace("queues: {", `queues: { ${change},`)
      .replace("apps: {", 'apps: { refunds: { publishes: ["orders"], consumes: ["refunds"] },');

  let first: StackOutputs;
  const reach = async () => {
    await namespace.forward(first.servers.forward!);
    return throughForward(await outputs(), first.servers.forward!);
  };

  /** As on a machine that has never talked to this stack. */
  async function closeForward() {
    const pid = await namespace.forward(first.servers.forward!);
    process.kill(pid);
    await expect.poll(() => existsSync(`/proc/${pid}/fd/0`)).toBe(false);
  }

  beforeAll(async () => {
    if (COMMUNITY && HOST_ADDRESS) {
      mirror = await serveArchive(releaseArchive(COMMUNITY));
      const community = { mirror: mirror.url, sha256: sha256(mirror.archive) };
      config["oncemq:rabbitmq"] = { ...SMALL.rabbitmq, community };
    }
    await checkout();
    await pulumi("stack select --create");
  });

  afterAll(() => mirror?.close());

  test("one up goes from nothing to a stack that verifies, and no password is in its output or plain state", async () => {
    const log = await pulumi("up --yes --diff");
    first = await outputs();
    await namespace.forward(first.servers.forward!);
    const verdicts = await oncemq("verify");
    expect(verdicts).toContain(mirror ? "community" : "bundled");
    expect(verdicts).toContain(`${Object.keys(example.apps).length} apps can write`);

    const { rabbitmq, redis, mysql } = first.servers;
    const apps = Object.values(first.apps).flatMap((app) => [amqpUrls(app)[0]!, app.MYSQL_URL!]);
    const passwords = [rabbitmq.login.password, redis!.password, redis!.sentinelPassword, mysql!.login.password];
    passwords.push(...apps.map((url) => new URL(url).password));
    const secrets = (await namespace.get("secrets")).items.flatMap(({ data }: any) => Object.values(data));
    const visible = log + (await pulumi("stack export")) + (await namespace.kubectl("get all,configmaps -o yaml"));
    expect(
      [...passwords, ...secrets.filter(({ length }: string) => length > 20)].filter((text) => visible.includes(text)),
    ).toEqual([]);
  });

  test("a second clean checkout changes nothing, and keeps every password", async () => {
    await closeForward();
    await checkout();
    await pulumi("up --yes --expect-no-changes");
    expect(await outputs()).toEqual(first);
  });

  test("a refresh on a new machine finds no drift", async () => {
    await closeForward();
    // A refresh does not run the program, so something else has to have opened the forward.
    expect(await oncemq("status")).toContain("payments");
    await pulumi("refresh --yes --skip-preview --expect-no-changes");
  });

  test("a new queue, app and passwords are applied, though a broker dies in mid-update", async () => {
    change = 'refunds: { type: "quorum", bind: { orders: "refunds" }, retry: ["1s"] }';
    await checkout();
    const password = "a-new-password-for-billing";
    for (const server of ["rabbitmq", "mysql"]) {
      await pulumi(`config set --secret --path oncemq:passwords["${server}.billing"] ${password}`);
    }
    // The broker that comes back must not need its download.
    mirror?.close();

    const update = run("pulumi", "up --yes --skip-preview");
    let killed = false;
    for await (const line of update.iterable({ from: "all" })) {
      if (killed || !/rabbitmq:index.* creating/.test(line)) continue;
      await namespace.kubectl("delete pod oncemq-rabbitmq-0 --grace-period 1 --wait=false");
      killed = true;
    }
    expect(killed).toBe(true);

    await expect.poll(() => oncemq("verify").then(() => "passed", String), { interval: 5000 }).toBe("passed");
    const { apps, environment } = await reach();
    expect(apps.billing!.AMQP_URLS).toContain(password);
    for (const app of [apps.billing!, apps.refunds!]) {
      await (await connectAmqp(app, amqpUrls(app)[0]!)).close();
      await withMysql(app, (db) => db.query("SELECT id FROM oncemq_inbox"));
    }
    await expect
      .poll(async () => (await managementOf(environment).get<any>("queues/shop/refunds")).online?.length)
      .toBe(3);
    const { data } = await namespace.get("secret/oncemq-app-billing");
    expect(Buffer.from(data.MYSQL_URL, "base64").toString()).toContain(password);
  });

  test("a change that the servers could not follow is refused before anything is touched", async () => {
    const versions = () => namespace.kubectl("get statefulsets,secrets -o jsonpath={..uid}{..generation}{..data}");
    const before = await versions();
    await pulumi("config set --secret --path oncemq:passwords.rabbitmq another-administrator-password");
    await expect(pulumi("up --yes --skip-preview")).rejects.toThrow('"rabbitmq" cannot be changed');
    await pulumi("config rm --path oncemq:passwords.rabbitmq");

    await pulumi("config set --path oncemq:mysql.storage 20Gi");
    await expect(pulumi("up --yes --skip-preview")).rejects.toThrow('created with storage "10Gi"');
    await pulumi("config rm --path oncemq:mysql.storage");

    expect(await versions()).toBe(before);
  });

  test("with those settings put back, oncemq up refreshes, passes the policy pack, changes nothing and verifies", async () => {
    await closeForward();
    const log = await oncemq("up --refresh");
    expect(log).toMatch(/^Resources:\n +\d+ unchanged$/m);
    expect(log).toContain("apps can write to their inbox");
  });

  test("an app moves to a Redis user of its own, and is rotated under traffic", async () => {
    for (const access of ["mixed", "per-app"]) {
      await pulumi(`config set oncemq:redisAccess ${access}`);
      await pulumi("up --yes --skip-preview");
    }
    await pulumi("config set oncemq:redisAccess shared");
    await expect(pulumi("up --yes --skip-preview")).rejects.toThrow("Set it to mixed");
    await pulumi("config set oncemq:redisAccess per-app");

    const old = (await reach()).apps.refunds!;
    await underTraffic(old, { refunds: "orders" }, () => oncemq("rotate refunds"));
    const fresh = (await reach()).apps.refunds!;
    await underTraffic(fresh, { refunds: "orders" }, () => oncemq("rotate refunds --finish --yes"));
    await expect(connectAmqp(old, amqpUrls(old)[0]!)).rejects.toThrow("ACCESS");
    await expect(withMysql(old, (db) => db.query("SELECT 1"))).rejects.toThrow();
    const sentinel = (await reach()).servers.redis!.sentinels[0]!;
    const ping = (app: typeof old) =>
      asUser(sentinel, { user: app.REDIS_USERNAME!, password: app.REDIS_PASSWORD! }, "PING");
    expect([await ping(old), await ping(fresh)]).toEqual([expect.stringContaining("WRONGPASS"), "PONG"]);
  }, 1_200_000);

  test("a destroy on a new machine removes everything but the namespace and the volumes", async () => {
    await closeForward();
    await checkout();
    await pulumi("destroy --yes");
    const names = async (kinds: string) => (await namespace.get(kinds)).items.map(({ metadata }: any) => metadata.name);
    await expect.poll(() => names("all,secrets,configmaps,pdb,networkpolicies")).toEqual(["kube-root-ca.crt"]);
    expect(await names("pvc")).toHaveLength(10);
  });
});
