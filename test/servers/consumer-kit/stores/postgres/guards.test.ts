import { expect, test } from "vitest";
import { inbox, layered, uniqueColumn, versioned } from "../../../../../consumer-kit/index.ts";
import { bothDatabases } from "../../support/databases.ts";
import { gate, ids, openStack, tally, withIds } from "../../support/stack.ts";

const stack = await openStack();
const [, db] = await bothDatabases(stack);

async function setUp(settings?: object) {
  const q = await stack.line(settings);
  return { q, kit: await q.kit(db.open().options) };
}

test.each([inbox, layered])("%o stops concurrent copies, and rolls back a failure", async (guard) => {
  const { q, kit } = await setUp();
  await kit.consume(q.name, { guard: guard() }, async (m, { tx }) => {
    await db.effect(tx, q.name, m.messageId);
    if (m.messageId === "bad") throw new Error();
  });
  await q.send(...withIds("bad", ...ids(20).flatMap((id) => [id, id])));
  const outcomes = (await kit.settled(41)).map((label) => label.split(":")[0]!);
  expect([tally(outcomes), await db.effects(q.name)]).toEqual([{ processed: 20, duplicate: 20, parked: 1 }, ids(20)]);
});

test("a batch holds only fresh messages, and a key with another payload is parked", async () => {
  const { q, kit } = await setUp();
  await kit.consumeBatch(q.name, { guard: inbox(), detectConflicts: true }, async (messages, { tx }) => {
    for (const m of messages) await db.effect(tx, q.name, m.messageId);
  });
  await q.send(...withIds(...ids(10)));
  await kit.settled(10);
  await q.send(...withIds(...ids(30)), { messageId: "m0001", body: "other" });
  expect(tally(await kit.settled(41))).toEqual({ processed: 30, "duplicate:inbox": 10, "parked:conflict": 1 });
  expect(await db.effects(q.name)).toEqual(ids(30));
});

test("a handler that catches an error is not acked, unless it used a savepoint", async () => {
  const { q, kit } = await setUp();
  await kit.consume(q.name, { guard: inbox() }, async ({ messageId }, { tx }) => {
    await db.effect(tx, q.name, messageId);
    await tx.query("SAVEPOINT mine");
    await tx.query("SELECT 1 / 0").catch(() => messageId === "careful" && tx.query("ROLLBACK TO SAVEPOINT mine"));
  });
  await q.send(...withIds("careless", "careful"));
  expect((await kit.settled(2)).sort()).toEqual(["parked:handler-error", "processed"]);
  expect(await db.effects(q.name)).toEqual(["careful"]);
});

test("a deadlock runs the handler again at no charge", async () => {
  const { q, kit } = await setUp();
  await db.rows("CREATE TABLE crossed AS SELECT generate_series(0, 1) AS id");
  const bothLocked = gate();
  let calls = 0;
  await kit.consume(q.name, { guard: inbox() }, async (m, { tx }) => {
    await tx.query("SELECT 1 FROM crossed WHERE id = $1 FOR UPDATE", [m.body]);
    if (++calls === 2) bothLocked.open();
    await bothLocked.opened;
    await tx.query("SELECT 1 FROM crossed WHERE id = $1 FOR UPDATE", [1 - m.body]).catch(() => {});
    await db.effect(tx, q.name, m.messageId);
  });
  await q.send({ messageId: "a", body: 0 }, { messageId: "b", body: 1 });
  expect(await kit.settled(2)).toEqual(["processed", "processed"]);
  expect(await db.effects(q.name)).toEqual(["a", "b"]);
});

test("versioned() creates a row with values of every type, and tells stale from early", async () => {
  const { q, kit } = await setUp();
  await db.rows(
    "CREATE TABLE parcels (id text PRIMARY KEY, version int, at timestamptz, tags text[], doc jsonb, raw bytea)",
  );
  const id = "o'h\\ara?$1:é😀";
  const values = { at: new Date(1e12), tags: ['a"\\', null], doc: { "'": "\\" }, raw: Buffer.from([0, 255]) };
  const guard = versioned({ table: "parcels", id: () => id, version: (m) => m.body, create: () => values });
  await kit.consume(q.name, { guard }, () => {});
  for (const [i, body] of [1, 2, 2, 9].entries()) await q.send({ body }).then(() => kit.settled(i + 1));
  expect(await kit.settled(4)).toEqual(["processed", "processed", "stale:version", "parked:too-early"]);
  expect(await db.rows("SELECT * FROM parcels")).toEqual([{ id, version: 2, ...values }]);
});

test("uniqueColumn() tells new, half-finished and finished apart, and releases its lock", async () => {
  const { q, kit } = await setUp({ retry: ["50ms"] });
  await db.rows("CREATE TABLE users (email text UNIQUE, done timestamptz)");
  const states: string[] = [];
  const guard = uniqueColumn({ table: "users", column: "email", finishedColumn: "done" });
  await kit.consume(q.name, { guard }, (_, { state }) => states.push(state) === 1 && Promise.reject(new Error()));
  await q.send({ messageId: "a" });
  await kit.settled(2);
  await q.send({ messageId: "a" });
  expect(await kit.settled(3)).toEqual(["retried:handler-error", "processed", "duplicate:unique-column"]);
  expect(states).toEqual(["new", "half-finished"]);
  const here = "database = (SELECT oid FROM pg_database WHERE datname = current_database())";
  expect(await db.rows(`SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND ${here}`)).toEqual([]);
});

test("expired rows are pruned, and a missing table is refused", async () => {
  const { q, kit } = await setUp();
  await expect(kit.consume(q.name, { guard: inbox({ table: "pruned" }) }, () => {})).rejects.toThrow(/schemaSql/);
  await db.rows("CREATE TABLE pruned (LIKE oncemq_inbox INCLUDING ALL)");
  await db.rows("INSERT INTO pruned (id, expires_at) SELECT int4send(generate_series(1, 1200)), '2020-01-01'");
  await kit.consume(q.name, { guard: inbox({ table: "pruned", pruneIntervalMs: 50 }) }, () => {});
  await q.send({ messageId: "a" });
  await kit.settled(1);
  await expect
    .poll(() => db.rows("SELECT (expires_at - processed_at)::text AS kept FROM pruned"))
    .toEqual([{ kept: "7 days" }]);
});
