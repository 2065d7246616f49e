import { execa } from "execa";
import { createPool } from "mysql2/promise";
import { expect, onTestFinished, test } from "vitest";
import { inbox, versioned } from "../../../../../consumer-kit/index.ts";
import { packagePath } from "../../../../../infra/base/package.ts";
import { relay } from "../../support/proxy.ts";
import { gate, ids, openStack, tally } from "../../support/stack.ts";

const { line, rows, pool } = await openStack();

function poolWith(uri: string | undefined, setting: string, connectionLimit = 4) {
  const own = createPool({ uri, connectionLimit });
  own.on("connection", (connection) => void connection.query(setting));
  onTestFinished(() => own.end());
  return own;
}

async function versions(table: string, options: object = {}) {
  await rows(`CREATE TABLE ${table} (id INT PRIMARY KEY, version INT) SELECT 1 AS id, 0 AS version`);
  return versioned({ table, id: () => 1, version: (m) => m.body, ...options });
}

test("versioned() prepares no statement", async () => {
  const q = await line();
  const own = poolWith(q.env.MYSQL_URL, "DO 0", 1);
  const kit = await q.kit({ mysql: own });
  await kit.consume(q.name, { guard: await versions("prepared") }, () => {});
  await q.send(...ids(20).map((_, i) => ({ body: i + 1 })));
  expect(tally(await kit.settled(20))).toEqual({ processed: 20 });
  expect((await own.query("SHOW SESSION STATUS LIKE 'Com_stmt_prepare'"))[0]).toMatchObject([{ Value: "0" }]);
});

test("a fault of the server is never charged, however often a handler meets it", async () => {
  const q = await line();
  const kit = await q.kit();
  const faults = [1461, 1461, 1461, 1637, 1021, 1203, 3675];
  await kit.consume(q.name, { guard: await versions("faulty") }, (_, { tx }) => {
    const errno = faults.shift();
    return errno && tx.query(`SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = ${errno}`).catch(() => {});
  });
  await q.send({ body: 1 });
  expect([await kit.settled(1), kit.seen.storeErrors.length]).toEqual([["processed"], 7]);
});

test("with autocommit off, an idle kit holds nothing", async () => {
  const q = await line();
  const kit = await q.kit({ mysql: poolWith(q.env.MYSQL_URL, "SET autocommit = 0") });
  await kit.consume(q.name, { guard: await versions("idle") }, () => {});
  const alter = (column: string) =>
    poolWith(q.env.MYSQL_URL, "SET lock_wait_timeout = 5").query(`ALTER TABLE idle ADD ${column} INT`);
  await alter("a");
  await q.send({ body: 1 }, { body: 1 });
  expect((await kit.settled(2)).sort()).toEqual(["processed", "stale:version"]);
  await alter("b");
});

test("a connection that its last user left in a transaction is usable", async () => {
  const q = await line();
  const own = poolWith(q.env.MYSQL_URL, "SET autocommit = 0", 1);
  const kit = await q.kit({ mysql: own });
  await kit.consume(q.name, { guard: inbox() }, () => {});
  await own.query("SELECT * FROM effects");
  await q.send({ messageId: "a" });
  expect([await kit.settled(1), kit.seen.problems, kit.seen.storeErrors]).toEqual([["processed"], [], []]);
});

test("under READ UNCOMMITTED, a version that is later rolled back makes no message stale", async () => {
  const q = await line();
  const kit = await q.kit({
    mysql: poolWith(q.env.MYSQL_URL, "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED"),
  });
  await kit.consume(q.name, { guard: await versions("dirty") }, () => {});
  const rival = await pool.getConnection();
  await rival.query("BEGIN");
  await rival.query("UPDATE dirty SET version = 1");
  await q.send({ body: 1 });
  const waiting = "SELECT 1 FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE '%`dirty`%SHARE'";
  await expect.poll(async () => kit.labels().length + (await rows(waiting)).length).toBeGreaterThan(0);
  await rival.query("ROLLBACK").finally(() => rival.release());
  expect(await kit.settled(1)).toEqual(["processed"]);
});

test("the process ends by itself after close(), while MySQL is silent", async () => {
  const q = await line();
  const wire = await relay(q.env.MYSQL_URL!);
  const stuck = gate();
  wire.toServer = (chunk) => (chunk.includes("SLEEP") && (wire.freeze(), stuck.open()), "pass");
  const script = `
    import { connect, inbox } from "./consumer-kit/index.ts";
    const kit = await connect();
    await kit.consume(${JSON.stringify(q.name)}, { guard: inbox() }, (_, { tx }) => tx.query("DO SLEEP(1)"));
    process.once("SIGTERM", () => kit.close({ timeoutMs: 500 }));`;
  const env = { ...q.env, MYSQL_URL: wire.url };
  const child = execa(process.execPath, ["--import", "tsx", "--input-type=module", "--eval", script], {
    cwd: packagePath(),
    env,
    timeout: 50_000,
    killSignal: "SIGKILL",
  });
  await q.send({ messageId: "a" });
  await stuck.opened;
  process.kill(child.pid!, "SIGTERM");
  expect((await child).exitCode).toBe(0);
});
