import { afterAll, expect, onTestFinished, test } from "vitest";
import shop from "../../../examples/shop/topology.ts";
import { schemaSql } from "../../../consumer-kit/index.ts";
import { runSql } from "../../../infra/targets/local/mysql.ts";
import { deployApps } from "./support/apps.ts";
import { runScript } from "./support/processes.ts";
import { ids, openStack } from "./support/stack.ts";

const stack = await openStack();
const { mysql, vhost, rows, depth } = stack;
const { envOf } = await deployApps(stack, shop);
for (const app of Object.keys(shop.apps)) {
  await runSql(mysql.spec, [`CREATE DATABASE \`${vhost}_${app}\``, `USE \`${vhost}_${app}\``, ...schemaSql("mysql")]);
  afterAll(() => runSql(mysql.spec, [`DROP DATABASE \`${vhost}_${app}\``]));
}

const table = (app: string, name: string) => `\`${vhost}_${app}\`.${name}`;
const start = (app: string) =>
  runScript(new URL(`../../../examples/shop/${app}.ts`, import.meta.url), {
    ...envOf(app),
    MYSQL_URL: mysql.url(`${vhost}_${app}`),
    PORT: "0",
  });

test("each order gets one invoice and one parcel, in order, despite duplicates and a crash", async () => {
  await stack.withChannel(async (channel) => {
    await channel.assertQueue("copies");
    for (const exchange of ["orders", "invoices"]) await channel.bindQueue("copies", exchange, "#");
  });
  // Billing's handlers can write their invoices, but must wait to add their messages.
  const blocker = await stack.pool.getConnection();
  onTestFinished(() => blocker.destroy());
  await blocker.query("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ");
  await blocker.query("BEGIN");
  await blocker.query(`SELECT 1 FROM ${table("billing", "oncemq_outbox_locks")} FOR UPDATE`);

  const [checkout, doomed, shipping] = [start("checkout"), start("billing"), start("shipping")];
  await expect.poll(() => checkout.lines).toHaveLength(1);
  const url = `${checkout.lines[0]!.split(" ").at(-1)}/orders`;
  const post = async (order: object) => (await fetch(url, { method: "POST", body: JSON.stringify(order) })).status;
  const accounts = ["ada", "bob"];
  const orders = accounts.flatMap((account) => ids(5, account).map((id, n) => ({ id, account, cents: n + 1 })));
  for (const order of orders) expect([await post(order), await post(order)]).toEqual([201, 200]);
  expect(await post({ id: "free", account: "ada", cents: 0 })).toBe(400);

  const waiting = `SELECT 1 FROM performance_schema.data_locks WHERE lock_status = 'WAITING' AND object_schema = ?`;
  await expect.poll(() => rows(waiting, [`${vhost}_billing`])).not.toEqual([]);
  doomed.child.kill("SIGKILL");
  await doomed.ended;
  await blocker.query("ROLLBACK");
  const billing = start("billing");

  // Every message once more, as from relays that crashed before they deleted their rows.
  const copies = await stack.take("copies", 2 * orders.length);
  await stack.withChannel(async (channel) => {
    for (const { fields, content, properties } of copies) {
      channel.publish(fields.exchange, fields.routingKey, content, properties);
    }
    await channel.waitForConfirms();
  });
  for (const { lines } of [billing, shipping]) {
    await expect.poll(() => lines.filter((line) => line.startsWith("duplicate")).length).toBeGreaterThanOrEqual(10);
  }

  for (const { child, ended, errors } of [checkout, billing, shipping]) {
    child.kill("SIGTERM");
    expect([await ended, errors]).toEqual([0, []]);
  }
  expect(await rows(`SELECT * FROM ${table("billing", "invoices")} ORDER BY account, number`)).toEqual(
    orders.map(({ id, account, cents }) => ({ account, number: cents, order_id: id, cents })),
  );
  expect(await rows(`SELECT order_id, invoice FROM ${table("shipping", "parcels")} ORDER BY account, id`)).toEqual(
    orders.map(({ id, cents }) => ({ order_id: id, invoice: cents })),
  );
  for (const app of ["checkout", "billing"])
    expect(await rows(`SELECT id FROM ${table(app, "oncemq_outbox")}`)).toEqual([]);
  for (const queue of Object.keys(shop.queues))
    expect([await depth(queue), await depth(`${queue}.parked`)]).toEqual([0, 0]);
});
