import { createPool } from "mysql2/promise";
import { describe, expect, onTestFinished, test } from "vitest";
import { INBOX_TABLE_SQL, inbox, layered, uniqueColumn, versioned } from "../../../../consumer-kit/index.ts";
import { onFirst, relay } from "../support/proxy.ts";
import { gate, ids, openStack, tally, withIds } from "../support/stack.ts";

const { line, rows, take, pool } = await openStack();

describe("the inbox", () => {
  test("does not mistake a duplicate key in the handler's own table for its own", async () => {
    const q = await line();
    await rows("CREATE TABLE taken (id INT PRIMARY KEY) SELECT 1 AS id");
    const kit = await q.kit();
    await kit.consume(q.name, { guard: inbox() }, async (m, { tx }) => {
      await q.effect(tx, m.messageId);
      await tx.query("INSERT INTO taken VALUES (1)");
    });
    await q.send({ messageId: "a" });
    expect([await kit.settled(1), await q.effects()]).toEqual([["parked:handler-error"], []]);
  });

  test.each(["throws", "swallows"])("retries a deadlock at no charge, when the handler %s it", async (how) => {
    const q = await line();
    await rows(`CREATE TABLE ${how} (id INT PRIMARY KEY, n INT DEFAULT 0)`);
    await rows(`INSERT INTO ${how} (id) VALUES (0), (1)`);
    const kit = await q.kit();
    const bothLocked = gate();
    let calls = 0;
    await kit.consume(q.name, { guard: inbox() }, async ({ body, messageId }, { tx }) => {
      const add = (id: number) => tx.execute(`UPDATE ${how} SET n = n + 1 WHERE id = ?`, [id]);
      await add(body);
      if (++calls === 2) bothLocked.open();
      await bothLocked.opened;
      await add(1 - body).catch((error) => how === "throws" && Promise.reject(error));
      await q.effect(tx, messageId).catch(() => {});
    });
    await q.send({ messageId: "a", body: 0 }, { messageId: "b", body: 1 });
    expect(await kit.settled(2)).toEqual(["processed", "processed"]);
    expect([calls, await q.effects(), await rows(`SELECT n FROM ${how}`)]).toEqual([
      3,
      ["a", "b"],
      [{ n: 2 }, { n: 2 }],
    ]);
  });

  /** Two messages that lock two rows in opposite orders. `then` gets the statement that closes the circle. */
  async function deadlock(table: string, then: (q: any, m: any, tx: any, cross: () => Promise<unknown>) => unknown) {
    const q = await line();
    await rows(`CREATE TABLE ${table} (id INT PRIMARY KEY) SELECT 0 AS id UNION SELECT 1`);
    const kit = await q.kit();
    const bothLocked = gate();
    let calls = 0;
    await kit.consume(q.name, { guard: inbox() }, async (m, { tx }) => {
      const lock = (id: number) => tx.query(`SELECT 1 FROM ${table} WHERE id = ? FOR UPDATE`, [id]);
      await lock(m.body.row);
      if (++calls === 2) bothLocked.open();
      await bothLocked.opened;
      await then(q, m, tx, () => lock(1 - m.body.row));
    });
    await q.send(...["a", "b"].map((messageId, row) => ({ messageId, body: { row, items: [messageId] } })));
    expect([await kit.settled(2), calls]).toEqual([["processed", "processed"], 3]);
    return q.effects();
  }

  test("commits no statement that was waiting behind a deadlock", async () => {
    const effects = await deadlock("together", (q, m, tx, cross) => Promise.all([cross(), q.effect(tx, m.messageId)]));
    expect(effects).toEqual(["a", "b"]);
  });

  test("gives a handler that runs again the body as it was sent", async () => {
    const effects = await deadlock("consumed", async (q, m, tx, cross) => {
      while (m.body.items.length > 0) await q.effect(tx, m.body.items.pop());
      await cross();
    });
    expect(effects).toEqual(["a", "b"]);
  });

  test("runs statements that were started together with the values that each was given", async () => {
    const q = await line();
    const kit = await q.kit();
    await kit.consume(q.name, { guard: inbox() }, (_, { tx }) => {
      const row = { queue: q.name, id: "" };
      for (row.id of ids(3)) void tx.query("INSERT INTO effects SET ?", [row]);
    });
    await q.send({ messageId: "a" });
    expect([await kit.settled(1), await q.effects()]).toEqual([["processed"], ids(3)]);
  });

  test("does not commit half the work of a handler that returned too soon", async () => {
    const q = await line();
    const kit = await q.kit();
    await kit.consume(q.name, { guard: inbox() }, (_, { tx }) => {
      q.effect(tx, "debit")
        .then(() => q.effect(tx, "credit"))
        .catch(() => {});
    });
    await q.send({ messageId: "a" });
    expect([await kit.settled(1), await q.effects()]).toEqual([["parked:handler-error"], []]);
  });

  test("retries a lock timeout at no charge", async () => {
    const q = await line();
    await rows("CREATE TABLE contended (id INT PRIMARY KEY) SELECT 1 AS id");
    const holder = await pool.getConnection();
    await holder.query("BEGIN");
    await holder.query("SELECT * FROM contended FOR UPDATE");
    const kit = await q.kit();
    let calls = 0;
    await kit.consume(q.name, { guard: inbox() }, async (m, { tx }) => {
      await q.effect(tx, m.messageId);
      if (++calls === 2) await holder.query("COMMIT").finally(() => holder.release());
      await tx.query("SET innodb_lock_wait_timeout = 1");
      await tx.query("SELECT * FROM contended FOR UPDATE");
    });
    await q.send({ messageId: "a" });
    expect([await kit.settled(1), calls, await q.effects()]).toEqual([["processed"], 2, ["a"]]);
  });

  test.each([
    ["went through", "pass-and-cut", "duplicate:inbox"],
    ["never arrived", "cut", "processed"],
  ] as const)("is safe when a commit of unknown outcome %s", async (_, action, outcome) => {
    const q = await line();
    const wire = await relay(q.env.MYSQL_URL!);
    const kit = await q.kit({ mysql: wire.url });
    await kit.consume(q.name, { guard: layered() }, (m, { tx }) => q.effect(tx, m.messageId));
    wire.toServer = onFirst("COMMIT", action);
    await q.send({ messageId: "a" });
    expect([await kit.settled(1), await q.effects()]).toEqual([[outcome], ["a"]]);
    expect(kit.seen.storeErrors).toHaveLength(1);
  });

  test("charges a handler that breaks its own connection every time", async () => {
    const q = await line();
    const kit = await q.kit();
    await kit.consume(q.name, { guard: inbox() }, async (_, { tx }) => {
      await tx.query("KILL CONNECTION_ID()").catch(() => {});
      await tx.query("SELECT 1");
    });
    await q.send({ messageId: "a" });
    expect(await kit.settled(1)).toEqual(["parked:handler-error"]);
  });

  test("keeps each message's transaction apart on a crowded pool, and leaves none open", async () => {
    const q = await line();
    const small = createPool({ uri: q.env.MYSQL_URL, connectionLimit: 1 });
    onTestFinished(() => small.end());
    await q.send(...withIds(...ids(100)));
    const kit = await q.kit();
    await kit.consume(q.name, { guard: inbox({ pool: small }) }, async ({ messageId }, { tx }) => {
      void q.effect(tx, messageId);
      if (messageId!.endsWith("3")) throw new Error();
    });
    expect(tally(await kit.settled(100))).toEqual({ processed: 90, "parked:handler-error": 10 });
    await q.effect(small, "z-outside");
    expect(await q.effects()).toEqual([...ids(100).filter((id) => !id.endsWith("3")), "z-outside"]);
  });

  test("prunes expired rows and keeps the others", async () => {
    const q = await line();
    await rows(INBOX_TABLE_SQL.replace("oncemq_inbox", "pruned"));
    await rows("INSERT INTO pruned (id, expires_at) VALUES ?", [ids(1200).map((id) => [id, "2020-01-01"])]);
    const kit = await q.kit();
    await kit.consume(q.name, { guard: inbox({ table: "pruned", pruneIntervalMs: 50 }) }, () => {});
    await q.send({ messageId: "a" });
    await kit.settled(1);
    await expect
      .poll(() => rows("SELECT TIMESTAMPDIFF(DAY, processed_at, expires_at) AS days FROM pruned"))
      .toEqual([{ days: 7 }]);
  });
});

describe.each([
  ["inbox", inbox],
  ["layered", layered],
])("batches with the %s guard", (_, guard) => {
  test("hold only fresh messages, once each, in one transaction", async () => {
    const q = await line();
    const batches: string[][] = [];
    const run = async (messageIds: string[]) => {
      await q.send(...withIds(...messageIds));
      const kit = await q.kit();
      await kit.consumeBatch(q.name, { guard: guard(), batchSize: 50 }, async (messages, { tx }) => {
        batches.push(messages.map((m) => m.messageId!));
        await tx.query("INSERT INTO effects (queue, id) VALUES ?", [messages.map((m) => [q.name, m.messageId])]);
      });
      const outcomes = await kit.settled(messageIds.length).finally(() => kit.close());
      return tally(outcomes.map((label) => label.split(":")[0]!));
    };
    expect(await run(ids(300).filter((_, i) => i % 3 === 0))).toEqual({ processed: 100 });
    expect(await run(ids(300).flatMap((id) => [id, id]))).toEqual({ processed: 200, duplicate: 400 });
    expect(await q.effects()).toEqual(ids(300));
    const largest = Math.max(...batches.map(({ length }) => length));
    expect(largest).toBeGreaterThan(1);
    expect(largest).toBeLessThanOrEqual(50);
  });

  test("lose only the poison message to a failure, and charge no other", async () => {
    const q = await line({ retry: ["50ms"] });
    await q.send(...withIds(...ids(30), "poison", ...ids(30, "n")), { messageId: "garbled", body: Buffer.from("{") });
    const kit = await q.kit();
    await kit.consumeBatch(q.name, { guard: guard() }, async (messages, { tx }) => {
      for (const { messageId } of messages) await q.effect(tx, messageId);
      if (messages.some((m) => m.messageId === "poison")) throw new Error("poison");
    });
    expect(tally(await kit.settled(63))).toEqual({
      processed: 60,
      "retried:handler-error": 1,
      "parked:handler-error": 1,
      "parked:undecodable": 1,
    });
    expect(await q.effects()).toEqual([...ids(30), ...ids(30, "n")]);
  });
});

describe("the unique column", () => {
  async function signups(table: string, collation: string) {
    await rows(`CREATE TABLE ${table} (email VARCHAR(99) COLLATE ${collation} UNIQUE, name TEXT, done DATETIME(3))`);
    return uniqueColumn({ table, column: "email", finishedColumn: "done", values: (m) => ({ name: m.body.name }) });
  }

  test("tells new, half-finished and finished apart", async () => {
    const q = await line({ retry: ["50ms"] });
    const kit = await q.kit();
    const states: string[] = [];
    await kit.consume(q.name, { guard: await signups("users", "utf8mb4_0900_bin") }, async (m, { tx, state }) => {
      await q.effect(tx, state);
      if (states.push(state) === 1) throw new Error("stopped halfway");
    });
    const message = { messageId: "o'hara?@example.com", body: { name: "\\'" } };
    await q.send(message);
    await kit.settled(2);
    await q.send(message);
    expect(await kit.settled(3)).toEqual(["retried:handler-error", "processed", "duplicate:unique-column"]);
    expect([states, await q.effects()]).toEqual([["new", "half-finished"], ["half-finished"]]);
    expect(await rows("SELECT * FROM users")).toEqual([
      { email: message.messageId, name: "\\'", done: expect.any(Date) },
    ]);
  });

  test("does not take a row that is being worked on for a half-finished one", async () => {
    const q = await line();
    const kit = await q.kit();
    const release = gate();
    const states: string[] = [];
    const guard = await signups("racers", "utf8mb4_0900_bin");
    await kit.consume(q.name, { guard }, (_, { state }) => (states.push(state), release.opened));
    await q.send(...Array(2).fill({ messageId: "a", body: { name: "n" } }));
    await expect.poll(kit.labels).toEqual(["busy:unique-column"]);
    release.open();
    expect([(await kit.settled(2)).sort(), states]).toEqual([["duplicate:unique-column", "processed"], ["new"]]);
  });

  test("does not take a new row for a finished one when the column has a default", async () => {
    const q = await line({ retry: ["50ms"] });
    await rows("CREATE TABLE stamped (id CHAR(9) UNIQUE, done DATETIME DEFAULT CURRENT_TIMESTAMP)");
    const kit = await q.kit();
    const guard = uniqueColumn({ table: "stamped", column: "id", finishedColumn: "done" });
    await kit.consume(q.name, { guard }, (m, { tx }) => q.effect(tx, m.messageId));
    await q.send({ messageId: "a" });
    await expect.poll(() => kit.labels().join()).toMatch(/processed|duplicate/);
    expect([kit.labels(), await q.effects()]).toEqual([["processed"], ["a"]]);
  });

  test("parks a key that the column's collation would merge with another", async () => {
    const q = await line();
    const kit = await q.kit();
    await kit.consume(q.name, { guard: await signups("merged", "utf8mb4_0900_ai_ci"), concurrency: 1 }, () => {});
    await q.send(...["rene", "René"].map((messageId) => ({ messageId, body: { name: "n" } })));
    expect(await kit.settled(2)).toEqual(["processed", "parked:conflict"]);
    expect((await take(q.parked))[0]!.properties.headers!["x-oncemq-error"]).toContain("binary collation");
  });
});

test.each([
  ["uniqueColumn", (table: string) => uniqueColumn({ table, column: "id", finishedColumn: "done" })],
  ["versioned", (table: string) => versioned({ table, id: (m) => m.messageId, version: () => 1, create: () => ({}) })],
])("%s() parks a key that its column would store as another, and lets that other run", async (name, guard) => {
  const q = await line();
  await rows(`CREATE TABLE altered_${name} (id INT PRIMARY KEY, version INT, done DATETIME)`);
  const kit = await q.kit();
  await kit.consume(q.name, { guard: guard(`altered_${name}`), concurrency: 1 }, (m, { tx }) =>
    q.effect(tx, m.messageId),
  );
  await q.send(...withIds("007", "7"));
  expect([(await kit.settled(2)).sort(), await q.effects()]).toEqual([["parked:conflict", "processed"], ["7"]]);
});

describe("versions", () => {
  async function parcels(table: string, options: object) {
    await rows(`CREATE TABLE ${table} (id BIGINT PRIMARY KEY, version INT NOT NULL)`);
    return versioned({ table, id: (m) => m.body.id, version: (m) => m.body.v, ...options });
  }
  const updates = (...versions: unknown[]) => versions.map((v) => ({ body: { id: 1, v } }));

  test("apply in order: a repeat is stale, and one that is too early is retried", async () => {
    const q = await line({ retry: ["1s", "5s"] });
    const kit = await q.kit();
    const applied: number[] = [];
    const guard = await parcels("ordered", { create: () => ({}) });
    await q.send(...updates(1, 3, 1, 2));
    await kit.consume(q.name, { guard, concurrency: 1 }, (m) => applied.push(m.body.v));
    expect(tally(await kit.settled(5))).toEqual({ processed: 3, "retried:too-early": 1, "stale:version": 1 });
    expect([applied, await rows("SELECT version FROM ordered")]).toEqual([[1, 2, 3], [{ version: 3 }]]);
  });

  test("that race for one row never apply twice or go backwards", async () => {
    const q = await line();
    const kit = await q.kit();
    await q.send(...updates(...ids(60).map((_, i) => 1 + (i >> 1))));
    const guard = await parcels("raced", { create: () => ({}), gaps: "skip" });
    await kit.consume(q.name, { guard }, (m, { tx }) => q.effect(tx, m.body.v));
    expect(Object.keys(tally(await kit.settled(60))).sort()).toEqual(["processed", "stale:version"]);
    const applied = (await rows("SELECT id FROM effects WHERE queue = ? ORDER BY n", [q.name])).map(({ id }) =>
      Number(id),
    );
    expect(applied).toEqual([...new Set(applied)].sort((a, b) => a - b));
    expect(applied.at(-1)).toBe(30);
  });

  test("keep 64-bit ids apart, roll back with the handler, and need a row and a number", async () => {
    const q = await line();
    const kit = await q.kit();
    const guard = await parcels("wide", {});
    await rows("INSERT INTO wide VALUES (1, 0), (9007199254740992, 0), (9007199254740993, 0)");
    await kit.consume(q.name, { guard }, (m) => m.body.id === 1 && Promise.reject(new Error()));
    await q.send({ body: Buffer.from('{"id":9007199254740993,"v":1}') }, { body: { id: 2, v: 1 } }, ...updates(1, "x"));
    expect((await kit.settled(4)).sort()).toEqual([
      "parked:bad-key",
      "parked:handler-error",
      "parked:too-early",
      "processed",
    ]);
    expect(await rows("SELECT version FROM wide ORDER BY id")).toEqual([
      { version: 0 },
      { version: 0 },
      { version: 1 },
    ]);
  });
});
