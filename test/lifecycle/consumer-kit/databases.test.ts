import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { fromPg, inbox, schemaSql, versioned } from "../../../consumer-kit/index.ts";
import { gate, ids, openStack, tally, withIds } from "../../servers/consumer-kit/support/stack.ts";
import { privatePostgres } from "../../support/postgres.ts";
import { privateMysql, runningPid, signal, start, stop, uniqueName } from "../../support/servers.ts";

const mysql = await privateMysql();
afterAll(() => mysql.remove());
const { line, rows, vhost } = await openStack({ mysql });

test("handlers that time out while MySQL is frozen for 12 s are not charged", async () => {
  const q = await line();
  const kit = await q.kit();
  const [allRunning, frozen] = [gate(), gate()];
  let calls = 0;
  await kit.consume(q.name, { guard: inbox(), timeoutMs: 1500 }, async (m, { tx }) => {
    if (++calls === 8) allRunning.open();
    await frozen.opened;
    await q.effect(tx, m.messageId);
  });
  await q.send(...withIds(...ids(30)));
  await allRunning.opened;
  signal(runningPid(mysql.server.dir)!, "SIGSTOP");
  frozen.open();
  await sleep(12_000).finally(() => signal(runningPid(mysql.server.dir)!, "SIGCONT"));
  expect([tally(await kit.settled(30)), await q.effects()]).toEqual([{ processed: 30 }, ids(30)]);
  expect(kit.seen.storeErrors).not.toEqual([]);
});

test("a message waits while MySQL has no prepared statements left", async () => {
  const q = await line();
  await rows("CREATE TABLE parcels (id INT PRIMARY KEY, version INT)");
  await rows("SET GLOBAL max_prepared_stmt_count = 0");
  const kit = await q.kit();
  const guard = versioned({ table: "parcels", id: () => 1, version: () => 1, create: () => ({}) });
  await kit.consume(q.name, { guard }, (_, { tx }) => q.effect(tx, "a"));
  await q.send({});
  await expect.poll(() => kit.seen.storeErrors.length).toBeGreaterThan(6);
  await rows("SET GLOBAL max_prepared_stmt_count = DEFAULT");
  expect([await kit.settled(1), await q.effects()]).toEqual([["processed"], ["a"]]);
});

test.each([
  { server: "the stack's server", detach: undefined, problems: [] },
  { server: "a server that detaches XA", detach: "ON", problems: [expect.stringContaining("XA is now off")] },
])("an app's handler may use a temporary table on $server", async ({ detach, problems }) => {
  const q = await line();
  const url = Object.assign(new URL(mysql.url(vhost)), { username: uniqueName("app"), password: "secret" });
  await rows(`CREATE USER '${url.username}' IDENTIFIED BY 'secret'`);
  await rows(`GRANT ALL ON \`${vhost}\`.* TO '${url.username}'`);
  if (detach) await rows(`SET GLOBAL xa_detach_on_prepare = ${detach}`);
  const kit = await q.kit({ mysql: url.href });
  await kit.consume(q.name, { guard: inbox() }, async (_, { tx }) => {
    await tx.query("CREATE TEMPORARY TABLE scratch (id INT)");
    await tx.query("INSERT INTO scratch VALUES (1)");
  });
  await q.send({ messageId: "a" });
  expect([await kit.settled(1), kit.seen.problems]).toEqual([["processed"], problems]);
});

test("each message takes effect once when PostgreSQL crashes while handlers run", async () => {
  const postgres = await privatePostgres();
  onTestFinished(() => postgres.remove());
  await postgres.run([...schemaSql("postgres"), "CREATE TABLE effects (id text)"]);
  const pool = new pg.Pool({ connectionString: postgres.url() }).on("error", () => {});
  onTestFinished(() => pool.end());
  const q = await line();
  const kit = await q.kit({ database: fromPg(pool) });
  const [running, crashed] = [gate(), gate()];
  await kit.consume(q.name, { guard: inbox() }, async (m, { tx }) => {
    await tx.query("INSERT INTO effects VALUES ($1)", [m.messageId]);
    if (m.messageId! >= "m0020") await (running.open(), crashed.opened);
  });
  await q.send(...withIds(...ids(50)));
  await running.opened;
  await stop(postgres.server, "SIGKILL");
  await expect.poll(() => postgres.run([]).catch(() => "down")).toBe("down");
  crashed.open();
  await expect.poll(() => kit.seen.storeErrors.length).toBeGreaterThan(30);
  await start(postgres.server);
  expect((await kit.settled(50)).filter((label) => !/processed|duplicate/.test(label))).toEqual([]);
  expect((await pool.query("SELECT id FROM effects ORDER BY id")).rows.map(({ id }) => id)).toEqual(ids(50));
});
