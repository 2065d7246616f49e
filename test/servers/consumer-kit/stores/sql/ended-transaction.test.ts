import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { type Database, inbox, uniqueColumn, versioned } from "../../../../../consumer-kit/index.ts";
import { inboxId } from "../../../../../consumer-kit/core/records.ts";
import { bothDatabases } from "../../support/databases.ts";
import { relay } from "../../support/proxy.ts";
import { openStack, withIds } from "../../support/stack.ts";

const stack = await openStack();
const [mysql, postgres] = await bothDatabases(stack);
await mysql.rows("CREATE PROCEDURE restarts() BEGIN START TRANSACTION; END");

/** The least that an ORM's adapter can be: the kit sees none of the handler's statements. */
function bareOrm(db: typeof mysql) {
  const { borrow } = db.open();
  const database: Database<any> = {
    dialect: db === mysql ? "mysql" : "postgres",
    async transaction(work) {
      const tx = await borrow();
      try {
        await tx.query("BEGIN");
        await work(tx);
        await tx.query("COMMIT");
      } finally {
        await tx.query("ROLLBACK").finally(() => tx.release());
      }
    },
    write: (tx, sql) => tx.query(sql).then((result: any) => result.rowCount ?? result[0]?.affectedRows),
    read: (tx, sql) => tx.query(sql).then((result: any) => result.rows ?? result[0]),
  };
  return { database };
}

const isRecorded = async (db: typeof mysql, consumer: string) => {
  const id = inboxId(consumer, "a");
  return (
    (await db.rows(`SELECT 1 FROM oncemq_inbox WHERE id = ${db === mysql ? `x'${id}'` : `'\\x${id}'`}`)).length > 0
  );
};
const parkedCause = async (queue: string) => (await stack.take(queue))[0]!.properties.headers!["x-oncemq-error"];

const MYSQL_ENDINGS = [
  "BEGIN",
  "/* a comment */ commit",
  "ROLLBACK",
  "CREATE TABLE IF NOT EXISTS made (id INT)",
  "CALL restarts()",
  "SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1206",
];

describe.each([
  ["MySQL", mysql, true, MYSQL_ENDINGS],
  ["MySQL without XA", mysql, false, MYSQL_ENDINGS],
  ["PostgreSQL", postgres, true, ["COMMIT", "ROLLBACK", "COMMIT AND CHAIN", "SELECT 1; END", "ROLLBACK; BEGIN"]],
])("on %s", (_, db, xa, endings) => {
  test.each(endings)("a handler that runs %s, and catches any error, is parked with no inbox row", async (sql) => {
    const q = await stack.line();
    const kit = await q.kit(db.open().options);
    await kit.consume(q.name, { guard: inbox({ xa }), name: q.name }, async (_, { tx }) => {
      await db.effect(tx, q.name, "before");
      await tx.query(sql).catch(() => {});
      await db.effect(tx, q.name, "after").catch(() => {});
    });
    await q.send({ messageId: "a" });
    expect(await parkedCause(q.parked)).toContain(sql);
    expect(await isRecorded(db, q.name)).toBe(false);
    // Without XA, what came before a commit stays.
    expect((await db.effects(q.name)).filter((id) => xa || id !== "before")).toEqual([]);
  });

  test("a handler may use savepoints and temporary tables", async () => {
    const q = await stack.line();
    const kit = await q.kit(db.open().options);
    await kit.consume(q.name, { guard: inbox({ xa }), name: q.name }, async (_, { tx }) => {
      await tx.query("CREATE TEMPORARY TABLE scratch (id INT)");
      await tx.query("INSERT INTO scratch VALUES (1)");
      await tx.query("SAVEPOINT mine");
      await db.effect(tx, q.name, "undone");
      await tx.query("ROLLBACK TO SAVEPOINT mine");
      await db.effect(tx, q.name, "kept");
    });
    await q.send({ messageId: "a" });
    expect([await kit.settled(1), await db.effects(q.name)]).toEqual([["processed"], ["kept"]]);
    expect([await isRecorded(db, q.name), kit.seen.problems]).toEqual([true, []]);
  });

  test("an ORM's transaction is protected too", async () => {
    const q = await stack.line();
    const kit = await q.kit(bareOrm(db));
    await kit.consume(q.name, { guard: inbox({ xa }), name: q.name }, async (m, { tx }) => {
      if (m.messageId === "b") return db.effect(tx, q.name, "b");
      await tx.query("COMMIT");
      throw new Error("after the commit");
    });
    await q.send(...withIds("a", "b"));
    await kit.settled(2);
    await q.send(...withIds("b"));
    expect((await kit.settled(3)).map((label) => label.split(":")[0]).sort()).toEqual([
      "duplicate",
      "parked",
      "processed",
    ]);
    expect([await isRecorded(db, q.name), await db.effects(q.name)]).toEqual([false, ["b"]]);
  });

  test("a write after the handler has returned is refused and reported", async () => {
    const q = await stack.line();
    const kit = await q.kit(db.open().options);
    let late: any;
    await kit.consume(q.name, { guard: inbox({ xa }) }, (_, { tx }) => void (late = tx));
    await q.send({ messageId: "order-7" });
    await kit.settled(1);
    void db.effect(late, q.name, "unhandled"); // An unhandled rejection would fail the run.
    await expect(db.effect(late, q.name, "late")).rejects.toThrow("has ended");
    await sleep(0);
    expect(kit.seen.problems).toEqual([expect.stringMatching(new RegExp(`${q.name}.*order-7`))]);
    expect(await db.effects(q.name)).toEqual([]);
  });
});

test.each([
  [
    "versioned",
    (table: string) => versioned({ table, id: () => "a", version: () => 1, create: () => ({}), xa: false }),
  ],
  ["uniqueColumn", (table: string) => uniqueColumn({ table, column: "id", finishedColumn: "done", xa: false })],
])("without XA, %s() runs the replay of a message whose handler had committed early", async (name, guard) => {
  const q = await stack.line();
  await mysql.rows(`CREATE TABLE early_${name} (id CHAR(1) PRIMARY KEY, version INT, done DATETIME)`);
  const kit = await q.kit();
  await kit.consume(q.name, { guard: guard(`early_${name}`) }, (m, { tx }) => tx.query(m.body));
  for (const [i, body] of ["COMMIT", "DO 1", "DO 1"].entries()) {
    await q.send({ messageId: "a", body }).then(() => kit.settled(i + 1));
  }
  expect(await kit.settled(3)).toEqual(["parked:permanent", "processed", expect.stringMatching(/stale|duplicate/)]);
});

test("a server that refuses XA is reported once, and an ended transaction is still found", async () => {
  const q = await stack.line();
  const wire = await relay(mysql.url);
  wire.toServer = (chunk) => (chunk.includes("XA START") && chunk.write("NO", chunk.indexOf("XA START")), "pass");
  const kit = await q.kit({ mysql: wire.url });
  await kit.consume(q.name, { guard: inbox() }, (m, { tx }) => tx.query(m.messageId === "c" ? "BEGIN" : "SELECT 1"));
  await q.send(...withIds("a", "b", "c"));
  expect((await kit.settled(3)).sort()).toEqual(["parked:permanent", "processed", "processed"]);
  expect(kit.seen.problems).toEqual([expect.stringContaining("refuses XA")]);
});
