import { execa } from "execa";
import { describe, expect, test } from "vitest";
import { packagePath } from "../../../../infra/base/package.ts";
import { drop, list, outboxStatus, retry } from "../../../../operations/outbox/commands.ts";
import { chooseOutboxes, outboxAt } from "../../../../operations/outbox/locations.ts";
import { message, openOutboxStack } from "../../consumer-kit/outbox/support.ts";

const { databases, line, deploy, drain, withChannel, mysql } = await openOutboxStack();

describe.each(databases)("$name", (db) => {
  const outbox = [outboxAt(db.url, {})];
  const listed = async (filter = {}, limit = 50) =>
    JSON.parse(await list(outbox, filter, { limit, format: "json" }))[0];

  test("rows are listed with their causes, and one is dropped and one retried, which frees their keys", async () => {
    const q = await line({}, { unroutable: "return" });
    const odd = "it's \\ \x1b[2J é";
    const service = await db.service(q);
    await service.commit(
      message(q.name, odd, { orderKey: "a" }, "nowhere"),
      message(q.name, "behind-dropped", { orderKey: "a" }),
      message(q.name, "unbound", { orderKey: "b" }, "later"),
      message(q.name, "behind-retried", { orderKey: "b" }),
      [q.name, "go", Buffer.of(255), { messageId: "delayed", delayMs: 3_600_000 }],
    );
    await expect.poll(() => db.count("failed")).toBe(2);
    await service.kit.close();
    // As after many tries, so that only the commands can make these rows go.
    await db.rows("UPDATE oncemq_outbox SET next_try_at = '2100-01-01' WHERE failed");

    expect(await listed()).toMatchObject({
      backlog: 5,
      failed: 2,
      rows: [
        { messageId: odd, state: "failed", orderKey: "a", error: "matches no binding" },
        { state: "held", tries: 0, body: '{"id":"behind-dropped"}' },
        { state: "failed", routingKey: "later" },
        { state: "held" },
        { state: "delayed", bodyBase64: "/w==" },
      ],
    });
    const [{ row }, ...others] = (await listed({ failed: true }, 1)).rows;
    expect([others, (await listed({ exchange: "other" })).rows]).toEqual([[], []]);
    const text = await list(outbox, { rows: [row] }, { limit: 50, format: "text" });
    expect(text).toMatch(/failed .* it's \\ {2}\[2J é .* nowhere +a +matches no binding$/);

    await expect(drop(outbox, { rows: undefined })).rejects.toThrow("Say which rows");
    const refuse = (question: string) => Promise.reject(new Error(question));
    await expect(drop(outbox, { failed: true }, refuse)).rejects.toThrow("Delete 2 rows");
    expect(await drop(outbox, { messageIds: [odd] })).toMatch(/^Dropped 1 row\./);
    const { kit } = await db.service(q);
    await kit.flushOutbox();
    expect(await drain(q.name)).toEqual(["behind-dropped"]);

    await withChannel((channel) => channel.bindQueue(q.name, q.name, "later"));
    expect(await retry(outbox, {})).toMatch(/: 1 row will be tried again/);
    await kit.flushOutbox();
    expect([await drain(q.name), await db.count()]).toEqual([["unbound", "behind-retried"], 1]);
  });

  test("more rows than a page are dropped", async () => {
    const numbers = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 50)";
    const columns = "message_id, exchange, routing_key, options, body";
    await db.rows(`INSERT INTO oncemq_outbox (${columns}) ${numbers} SELECT 'm', 'x', '', '{}', '' FROM n a, n b`);
    expect(await drop(outbox, { exchange: "x" })).toMatch(/^Dropped 2500 rows/);
    expect(await db.count()).toBe(0);
  });
});

test("the command line reaches a database by its URL, with no stack", async () => {
  const [, db] = databases;
  const q = await line();
  await (await db!.service(q, { relay: false })).commit(message(q.name, "a"), message(q.name, "b"));
  const oncemq = execa({ env: { ONCEMQ_OUTBOX_URL: db!.url } });
  const { stdout } = await oncemq("node", [packagePath("cli/oncemq.js"), "outbox", "drop", "--id", "a", "--yes"]);
  expect([stdout, await db!.count("message_id = 'b'")]).toEqual([expect.stringMatching(/^Dropped 1 row/), 1]);
  expect(() => outboxAt("redis://secret@host")).toThrow(/^The database's URL must look like/);
});

test("status shows the backlog and its age for each app with an outbox", async () => {
  const input = {
    exchanges: { orders: { type: "fanout" } },
    queues: { all: { bind: { orders: "" } } },
    apps: { checkout: { publishes: ["orders"], outbox: true }, shop: { publishes: ["orders"] } },
  };
  const [checkout, shop] = [await deploy(input, "checkout"), await deploy(input, "shop")];
  const outputs: any = { environment: { MYSQL_URL: mysql.url() }, apps: { checkout: checkout.env, shop: shop.env } };
  const [db] = databases;
  await (await db!.service(checkout, { relay: false })).commit(message("orders", "a"), message("orders", "b"));
  await db!.rows("UPDATE oncemq_outbox SET due_at = due_at - INTERVAL 1000 SECOND, failed = message_id = 'b'");

  const { text } = await outboxStatus(outputs);
  expect(text).toMatch(/^Outboxes in MySQL\n.*\n +checkout +2 +1 +10\d\d s\n"oncemq outbox list --failed"/);
  expect(() => chooseOutboxes(outputs, "shop")).toThrow('App "shop" has no outbox. These do: checkout.');
  expect(await outboxStatus({ ...outputs, apps: { shop: shop.env } })).toEqual({ text: "", healthy: true });
  expect((await outboxStatus({ ...outputs, environment: {} })).text).toContain("--url");
  const moved = { checkout: { ...checkout.env, MYSQL_URL: mysql.url("missing") } };
  await expect(outboxStatus({ ...outputs, apps: moved })).rejects.toThrow(/outbox of "checkout".*Unknown database/);
});
