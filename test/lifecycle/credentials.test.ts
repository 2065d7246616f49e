import { copyFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import amqplib from "amqplib";
import { afterAll, expect, test } from "vitest";
import { chain, layered, lock } from "../../consumer-kit/index.ts";
import { packagePath } from "../../infra/base/package.ts";
import { withMysql } from "../../operations/support/clients.ts";
import { watchedKit } from "../servers/consumer-kit/support/stack.ts";
import { project } from "../support/project.ts";
import { asUser } from "../support/redis.ts";

const stack = project({
  topology: {
    vhost: "a shop/ü",
    exchanges: { orders: { type: "topic" } },
    queues: { payments: { bind: { orders: "order.paid" } } },
    apps: { billing: { publishes: ["orders"], consumes: ["payments"], lockNames: ["accounts"] } },
  },
});
// This is the file by which `init` gives each app a Redis user.
copyFileSync(packagePath("template/Pulumi.yaml"), join(stack.dir, "Pulumi.yaml"));
afterAll(stack.remove);

/** An instance of the app, which publishes and consumes until it is stopped. */
async function instance(name: string, env: Record<string, string>) {
  const kit = await watchedKit({ env });
  const guard = chain(lock({ name: "accounts", entity: ({ messageId }) => messageId! }), layered());
  await kit.consume("payments", { guard }, async ({ messageId }, { tx }) => {
    await tx.execute("INSERT INTO charges VALUES (?)", [messageId!]);
  });
  const sent: string[] = [];
  let running = true;
  const load = (async () => {
    while (running) {
      const messageId = `${name}-${sent.length}`;
      await kit.publish("orders", "order.paid", {}, { messageId });
      sent.push(messageId);
      await new Promise((resolve) => setTimeout(resolve, 50));
    }
  })();
  return { kit, sent, stopPublishing: () => ((running = false), load) };
}

test("an app's credentials are rotated under load, and no message fails", { timeout: 600_000 }, async () => {
  expect((await stack.ok("up", "--no-demo")).all).toMatch(/ok +Redis users +1 apps/);
  const before = await stack.env("--app", "billing");
  expect(before.REDIS_USERNAME).toBe("app.billing");
  await withMysql(before, (db) => db.query("CREATE TABLE charges (id VARCHAR(64))"));
  const old = await instance("old", before);

  const interrupted = stack.oncemq(["rotate", "billing"]);
  const settings = () => readFileSync(join(stack.dir, "Pulumi.local.yaml"), "utf8");
  await expect.poll(settings).toContain("keepPrevious");
  interrupted.kill("SIGKILL");
  await interrupted;
  expect((await stack.oncemq(["rotate", "billing", "--finish"])).all).toContain("not been given its new credentials");
  await stack.ok("rotate", "billing");
  const rotating = settings();
  const after = await stack.env("--app", "billing");
  expect(after.REDIS_USERNAME).toBe("app.billing.2");
  const password = (url = "") => new URL(url).password;
  const secrets = [before, after].flatMap((env) => [
    password(env.AMQP_URLS),
    password(env.MYSQL_URL),
    env.REDIS_PASSWORD,
  ]);
  expect(new Set(secrets).size).toBe(6);
  const fresh = await instance("new", after);

  const asked = await stack.oncemq(["rotate", "billing", "--finish"]);
  expect(asked.all).toContain("Add --yes");
  for (const row of ["RabbitMQ +a shop/ü.billing", "MySQL +billing", "Redis +app.billing", "Sentinel +app.billing"]) {
    expect(asked.stdout).toMatch(new RegExp(`${row} +127.0.0.1 +\\d`));
  }
  expect(asked.stdout).not.toContain("billing.2");

  await old.stopPublishing();
  await old.kit.close();
  // amqplib would misread the user's name in a URL.
  const { hostname, port: amqpPort } = new URL(before.AMQP_URLS!);
  const oldUser = { username: "a shop/ü.billing", password: password(before.AMQP_URLS), vhost: "a shop/ü" };
  const connectAsOld = () => amqplib.connect({ protocol: "amqp", hostname, port: Number(amqpPort), ...oldUser });
  const forgotten = (await connectAsOld()).on("error", () => {});
  const closed = new Promise((resolve) => forgotten.on("close", resolve));
  await withMysql(before, async (session) => {
    session.on("error", () => {});
    await stack.ok("rotate", "billing", "--finish", "--yes");
    await expect(session.query("DO 1")).rejects.toThrow();
  });
  await closed;
  await expect(connectAsOld()).rejects.toThrow("ACCESS");
  await expect(withMysql(before, (db) => db.ping())).rejects.toThrow("locked");
  const sentinel = { host: "127.0.0.1", port: Number(before.REDIS_SENTINELS!.split(":")[1]) };
  const [host, port] = (await asUser(
    sentinel,
    { user: after.REDIS_SENTINEL_USERNAME!, password: after.REDIS_SENTINEL_PASSWORD! },
    ...(["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "oncemq"] as const),
  )) as [string, string];
  for (const server of [sentinel, { host, port: Number(port) }]) {
    const login = { user: before.REDIS_USERNAME!, password: before.REDIS_PASSWORD! };
    expect(await asUser(server, login, "PING")).toContain("WRONGPASS");
  }

  await fresh.stopPublishing();
  const charged = () =>
    withMysql(after, async (db) => ((await db.query("SELECT id FROM charges"))[0] as any[]).map(({ id }) => id).sort());
  await expect.poll(charged).toEqual([...old.sent, ...fresh.sent].sort());
  for (const { kit } of [old, fresh]) {
    expect(new Set(kit.labels())).toEqual(new Set(["processed"]));
    expect([...kit.seen.problems, ...kit.seen.storeErrors]).toEqual([]);
  }

  // A colleague's copy of the settings would bring the old users back.
  stack.write("Pulumi.local.yaml", rotating);
  expect((await stack.oncemq(["up"])).all).toContain("rotated further than the stack's settings say");
});
