import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createConnection } from "mysql2/promise";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { depthOf } from "../../../../../infra/clients/depths.ts";
import { terminate } from "../../../../../infra/supervisor/processes.ts";
import { Management } from "../../../../../infra/clients/management.ts";
import { managementOf, withMysql } from "../../../../../operations/support/clients.ts";
import { project, type Project } from "../../../../support/project.ts";
import * as observe from "./observe.ts";

describe("the main job, with the default settings and the example topology", () => {
  let shop: Project;
  let output: string;
  let admin: Record<string, string>;
  let billing: Record<string, string>;
  const commandLines = new Set<string>();

  beforeAll(async () => {
    shop = project({ settings: {} });
    const watch = setInterval(() => observe.commandLines().forEach((line) => commandLines.add(line)), 500);
    output = (await shop.ok("up").finally(() => clearInterval(watch))).all;
    [admin, billing] = await Promise.all([shop.env(), shop.env("--app", "billing")]);
  }, 600_000);
  afterAll(() => shop.remove());

  it("runs under the policy pack, verifies every server and says how to stop", () => {
    expect(output).toMatch(/Policies:\s+\S+ oncemq/);
    expect(output).toContain("with the bundled deduplication plugin on RabbitMQ 4.2");
    expect(output).toMatch(/ok +Dedup queue +12 publishes of 3 keys through 3 nodes stored 3/);
    expect(output).toMatch(/ok +Dedup exchange +12 publishes of 3 keys through 3 nodes stored 3/);
    expect(output).toMatch(/ok +Redis Sentinel +3 Sentinels/);
    expect(output).toMatch(/ok +Redis replication +2 replicas/);
    expect(output).toMatch(/ok +MySQL +8\.4\.\d+; 5 apps/);
    expect(output).toContain("npx oncemq down");
    expect(output).toContain("warning: broker-version: RabbitMQ is version 4.2.5.");
  });

  it("prints at most 60 plain lines, with the phases and what changed", () => {
    expect(output.split("\n").length).toBeLessThanOrEqual(60);
    expect(output).toMatch(/==> Previewing[^]*==> Starting[^]*created +.*\b15 Queue\b[^]*==> Verifying/);
    expect(output).not.toMatch(/\r|\p{Cc}\[/u);
  });

  it("charges each of the demo's payments once, through duplicates and a killed consumer", () => {
    const count = (label: string) => Number(new RegExp(`^ *${label} +(\\d+)`, "m").exec(output)?.[1]);
    expect(
      ["published", "stopped by the broker", "stopped by the kit", "applied", "balance in MySQL"].map(count),
    ).toEqual([43, 20, 4, 20, 7810]);
  });

  it("leaves no scratch object behind, and replicates the quorum queues on every node", async () => {
    const management = managementOf(admin);
    const names = async (path: string) => (await management.get<{ name: string }[]>(path)).map(({ name }) => name);
    const all = (await Promise.all(["vhosts", "queues", "exchanges"].map(names))).flat();
    expect(all).toContain("payments.parked");
    expect(all.filter((name) => name.includes("scratch"))).toEqual([]);
    await expect.poll(async () => (await management.get<any>("queues/shop/shipments")).members).toHaveLength(3);
  });

  it("prints the variables of the fixed interface, and an app gets none of the administrator's", async () => {
    expect(admin.AMQP_URLS!.split(",")).toHaveLength(3);
    expect(admin.REDIS_SENTINELS!.split(",")).toHaveLength(3);
    expect(Object.values(billing).join()).not.toContain(new URL(admin.RABBITMQ_MANAGEMENT_URL!).password);
    expect(Object.values(billing).join()).not.toContain(new URL(admin.MYSQL_URL!).password);
    expect((await shop.oncemq(["env", "--app", "biling"])).all).toMatch(/no app "biling". It has: .*billing/);
  });

  it("allows an app only what it declares", async () => {
    const asBilling = (work: Parameters<typeof observe.onChannel>[1]) =>
      observe.onChannel(observe.firstNode(billing), work);
    const publish = (exchange: string) =>
      asBilling((channel) => {
        channel.publish(exchange, "payments", Buffer.from(""));
        return channel.checkQueue("payments");
      });
    await expect(asBilling((channel) => channel.get("payments"))).resolves.toBe(false);
    await expect(asBilling((channel) => channel.get("shipments"))).rejects.toThrow(/ACCESS.REFUSED/);
    await expect(asBilling((channel) => channel.assertQueue("mine"))).rejects.toThrow(/ACCESS.REFUSED/);
    await expect(publish("payments.retry")).resolves.toMatchObject({ messageCount: 0 });
    for (const exchange of ["orders", ""])
      await expect(publish(exchange)).rejects.toThrow(/ACCESS.REFUSED|closed|ended/);

    await withMysql(billing, async (mysql) => {
      await expect(mysql.query("SELECT * FROM oncemq_inbox")).resolves.toBeDefined();
      await expect(mysql.query("SELECT * FROM shipping.oncemq_inbox")).rejects.toThrow(/denied/);
    });
  });

  it("routes by topic behind the dedup exchange, and keeps what matches no binding", async () => {
    await observe.onChannel(observe.firstNode(admin), async (channel) => {
      for (const key of ["parcel.sent", "parcel.sent", "van.parked"]) {
        channel.publish("tracking", key, Buffer.from(key), { headers: { "x-deduplication-header": key } });
      }
      await channel.waitForConfirms();
      const drain = async (queue: string) => {
        const bodies = [];
        for (let m; (m = await channel.get(queue, { noAck: true }));) bodies.push(String(m.content));
        return bodies;
      };
      expect(await drain("shipments")).toEqual(["parcel.sent"]);
      expect(await drain("oncemq.unroutable")).toEqual(["van.parked"]);
    });
  });

  it("tells a migration of a quorum queue's unacknowledged message, whichever node it asks", async () => {
    const { nodes } = JSON.parse(readFileSync(observe.serverDir(shop, "rabbitmq/spec.json"), "utf8"));
    const unacked = async ({ management: port }: { management: number }) => {
      const management = new Management(Object.assign(new URL(admin.RABBITMQ_MANAGEMENT_URL!), { port }).href);
      return (await depthOf(management, "shop", "shipments"))?.unacked;
    };
    await observe.onChannel(observe.firstNode(admin), async (channel) => {
      channel.sendToQueue("shipments", Buffer.from(""));
      await channel.waitForConfirms();
      await channel.get("shipments");
      await expect.poll(() => Promise.all(nodes.map(unacked)), { interval: 500 }).toEqual([1, 1, 1]);
      channel.ackAll();
      await channel.close();
    });
  });

  it("listens on loopback alone, and has no default account", async () => {
    const addresses = observe.listeningAddresses(observe.processesOf(shop));
    expect(addresses.length).toBeGreaterThanOrEqual(3 * 4 + 6 + 1);
    const loopback = ["0100007F", "00000000000000000000000001000000"];
    expect(addresses.filter((address) => !loopback.includes(address!))).toEqual([]);

    const users = await managementOf(admin).get<{ name: string }[]>("users");
    expect(users.map(({ name }) => name).filter((name) => !name.startsWith("shop."))).toEqual(["oncemq"]);
    const { hostname: host, port } = new URL(admin.MYSQL_URL!);
    // MySQL gives a user that does not exist one of these answers at random.
    await expect(createConnection({ host, port: Number(port), user: "root" })).rejects.toThrow(
      /denied|public key|Plugin .* is not loaded/i,
    );
    const [accounts] = await withMysql(admin, (mysql) =>
      mysql.query("SELECT 1 FROM mysql.user WHERE user IN ('root', '')"),
    );
    expect(accounts).toEqual([]);
    const anonymous = { ...admin, REDIS_PASSWORD: "" };
    await expect(observe.onRedis(anonymous, (redis) => redis.on("error", () => undefined).get("a"))).rejects.toThrow(
      "NOAUTH",
    );
  });

  it("serves Prometheus metrics", async () => {
    const { listeners } = await managementOf(admin).get<{ listeners: { protocol: string; port: number }[] }>(
      "overview",
    );
    const { port } = listeners.find(({ protocol }) => protocol === "http/prometheus")!;
    expect(await (await fetch(`http://127.0.0.1:${port}/metrics`)).text()).toContain("rabbitmq_queue_messages_ready");
  });

  it("shows no secret in its output, a command line, a log, the settings or the state", () => {
    const secrets = [
      ...[admin, billing].flatMap((env) =>
        [observe.firstNode(env), env.MYSQL_URL!].map((url) => new URL(url).password),
      ),
      admin.REDIS_PASSWORD!,
      admin.REDIS_SENTINEL_PASSWORD!,
      readFileSync(observe.serverDir(shop, "rabbitmq/rabbitmq-1/.erlang.cookie"), "utf8"),
      readFileSync(join(shop.dir, ".oncemq/passphrase"), "utf8"),
    ];
    expect(new Set(secrets).size).toBe(8);
    const files = observe
      .filesUnder(shop.dir)
      .filter((file) => !file.includes("/servers/local/") || file.endsWith(".log"));
    expect(files.filter((file) => /server\.log$|stacks\/oncemq\/local\.json$/.test(file))).toHaveLength(11);
    const places = {
      output,
      "command lines": [...commandLines].join(),
      ...Object.fromEntries(files.filter((f) => !f.endsWith("passphrase")).map((f) => [f, readFileSync(f, "latin1")])),
    };
    const leaks = Object.entries(places).filter(([, text]) => secrets.some((secret) => text.includes(secret)));
    expect(leaks.map(([place]) => place)).toEqual([]);
  });

  it("changes nothing at a second up", async () => {
    const before = observe.processesOf(shop);
    const { all } = await shop.ok("up");
    expect(all).toMatch(/Resources:\s+\d+ unchanged\n/);
    expect(all).not.toContain("Demo");
    expect(observe.processesOf(shop)).toEqual(before);
  });

  it("comes back with its data and its addresses after every process was killed, as by a reboot", async () => {
    await observe.storeData(admin, "payments");
    await terminate(() => observe.processesOf(shop), "SIGKILL");
    expect(await shop.oncemq(["status"])).toMatchObject({ exitCode: 1, all: expect.stringContaining("stack is down") });
    expect((await shop.ok("up", "--verbose")).all).toMatch(/oncemq:Servers rabbitmq updated/);
    expect(await observe.storedData(admin, "payments")).toEqual(observe.ALL_KEPT);
  }, 400_000);

  it("asks before it destroys, and then leaves no process and no data", async () => {
    const unasked = await shop.oncemq(["destroy"]);
    expect(unasked).toMatchObject({ exitCode: 1, all: expect.stringMatching(/1 in payments[^]*Add --yes/) });
    await shop.ok("destroy", "--yes");
    expect(observe.processesOf(shop)).toEqual([]);
    expect(observe.filesUnder(join(shop.dir, ".oncemq/servers"))).toEqual([]);
  });
});
