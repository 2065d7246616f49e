import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { inbox } from "../../../../../consumer-kit/index.ts";
import { openStore } from "../../../../../consumer-kit/stores/open-store.ts";
import { sqlStartCounter } from "../../../../../consumer-kit/stores/sql/starts.ts";
import { bothDatabases } from "../../support/databases.ts";
import { relay } from "../../support/proxy.ts";
import { gate, ids, openStack, tally, withIds } from "../../support/stack.ts";

const stack = await openStack();

describe.each(await bothDatabases(stack))("on $name", (db) => {
  const isMysql = db.name === "MySQL";

  test.each([200, 60])(
    "120 messages that wait for one row hold up no other, with a prefetch of %i",
    async (prefetch) => {
      const [q, other] = [await stack.line(), await stack.line()];
      const { options } = db.open();
      await db.rows("DROP TABLE IF EXISTS hot");
      await db.rows("CREATE TABLE hot (id INT PRIMARY KEY, n INT)");
      await db.rows("INSERT INTO hot VALUES (1, 0)");
      const holder = await db.open(1).borrow();
      await holder.query("BEGIN");
      await holder.query("SELECT * FROM hot FOR UPDATE");
      const kit = await q.kit(options);
      let calls = 0;
      const handler = (m: any, { tx }: any) =>
        m.messageId.startsWith("m") && (calls++, tx.query("UPDATE hot SET n = n + 1 WHERE id = 1"));
      await kit.consume(q.name, { guard: inbox(), prefetch, timeoutMs: 700 }, handler);
      await (
        await other.kit(options)
      ).consume(other.name, { guard: inbox() }, (m, { tx }) => db.effect(tx, other.name, "far"));
      await q.send(...withIds(...ids(120)));
      await expect.poll(() => calls).toBeGreaterThanOrEqual(16);
      await Promise.all([q.send({ messageId: "near" }), other.send({ messageId: "far" })]);
      await expect.poll(() => db.effects(other.name), { timeout: 15_000 }).toEqual(["far"]);
      await expect.poll(kit.labels, { timeout: prefetch > 120 ? 15_000 : 30_000 }).toContain("processed");
      await holder.query("COMMIT").finally(() => holder.release());
      expect(tally(await kit.settled(121))).toEqual({ processed: 121 });
      expect(await db.rows("SELECT n FROM hot")).toEqual([{ n: 120 }]);
    },
  );

  test("a handler that gets a contended row just after its timeout is not charged", async () => {
    const q = await stack.line();
    await db.rows("CREATE TABLE late (id INT PRIMARY KEY, n INT)");
    await db.rows("INSERT INTO late VALUES (1, 0)");
    const holder = await db.open(1).borrow();
    await holder.query("BEGIN");
    await holder.query("SELECT * FROM late FOR UPDATE");
    const kit = await q.kit(db.open().options);
    const timedOut = gate();
    await kit.consume(q.name, { guard: inbox(), timeoutMs: 300 }, (m, { tx, signal }) => {
      if (m.messageId === "b") signal.addEventListener("abort", () => timedOut.open());
      return tx.query("UPDATE late SET n = n + 1 WHERE id = 1");
    });
    await q.send({ messageId: "a" });
    await expect.poll(() => kit.seen.outcomes.map((outcome: any) => outcome.status)).toContain("busy");
    await q.send({ messageId: "b" });
    await timedOut.opened;
    await holder.query("COMMIT").finally(() => holder.release());
    expect(await kit.settled(2)).toEqual(["processed", "processed"]);
    expect(await db.rows("SELECT n FROM late")).toEqual([{ n: 2 }]);
  });

  test("a batch that waits for a row is taken apart, so that its other messages go on", async () => {
    const q = await stack.line();
    await db.rows("CREATE TABLE held (id VARCHAR(9) PRIMARY KEY, n INT)");
    await db.rows("INSERT INTO held VALUES ('m', 0)");
    const holder = await db.open(1).borrow();
    await holder.query("BEGIN");
    await holder.query("UPDATE held SET n = n + 1 WHERE id = 'm'");
    const kit = await q.kit(db.open().options);
    await q.send(...withIds("m1", "m2", "free"));
    const runs: unknown[][] = [];
    await kit.consumeBatch(q.name, { guard: inbox(), concurrency: 1 }, async (messages, { tx }) => {
      runs.push(messages.map((m) => m.messageId));
      for (const m of messages) if (m.messageId !== "free") await tx.query("UPDATE held SET n = n + 1 WHERE id = 'm'");
    });
    await kit.settled(1).finally(() => holder.query("ROLLBACK").finally(() => holder.release()));
    expect(tally(await kit.settled(3))).toEqual({ processed: 3 });
    // The first batch is whatever had arrived. None of its messages is in a batch again.
    expect(runs.filter((run) => run.length > 1).length).toBeLessThanOrEqual(1);
    expect(await db.rows("SELECT n FROM held")).toEqual([{ n: 2 }]);
  });

  test("a handler that times out while the server is silent is not charged", async () => {
    const q = await stack.line();
    const wire = await relay(db.url);
    const kit = await q.kit(db.open(4, wire.url).options);
    let calls = 0;
    await kit.consume(q.name, { guard: inbox(), timeoutMs: 500 }, (m, { tx }) => {
      if (++calls === 1) wire.toClient = () => "drop";
      return db.effect(tx, q.name, m.messageId);
    });
    await q.send({ messageId: "a" });
    await expect.poll(() => kit.seen.storeErrors.length + kit.seen.outcomes.length).toBeGreaterThan(0);
    wire.cut();
    wire.heal();
    expect([await kit.settled(1), await db.effects(q.name)]).toEqual([["processed"], ["a"]]);
  });

  test("a handler that is slow by itself is charged, and its statement is stopped", async () => {
    const q = await stack.line();
    const kit = await q.kit(db.open(2).options);
    const slow = `${isMysql ? "DO SLEEP" : "SELECT pg_sleep"}(300) /* ${q.name} */`;
    await kit.consume(q.name, { guard: inbox(), timeoutMs: 300 }, (m, { tx }) =>
      m.messageId === "c" ? sleep(5000) : tx.query(slow),
    );
    await q.send(...withIds("a", "b", "c"));
    expect(tally(await kit.settled(3))).toEqual({ "parked:timeout": 3 });
    const running = isMysql ? "information_schema.processlist WHERE info" : "pg_stat_activity WHERE query";
    await expect.poll(() => db.rows(`SELECT 1 FROM ${running} = '${slow}'`), { timeout: 3000 }).toEqual([]);
  });

  test("a vanished consumer's transaction ends, and a live one's lasts", async () => {
    const q = await stack.line();
    const wire = await relay(db.url);
    const guard = () => inbox({ idleTimeoutMs: 2000 });
    const [vanishing, twin] = [await q.kit(db.open(4, wire.url).options), await stack.line()];
    const [entered, end] = [gate(), gate()];
    await vanishing.consume(q.name, { guard: guard(), name: q.name }, async (_, { tx }) => {
      await db.effect(tx, q.name, "vanished");
      wire.toServer = wire.toClient = () => "drop";
      entered.open();
      await end.opened;
    });
    await q.send({ messageId: "a" });
    await entered.opened;
    const live = await twin.kit(db.open().options);
    await live.consume(twin.name, { guard: guard(), name: q.name }, async (m, { tx }) => {
      if (m.messageId === "slow") await sleep(3500);
      await db.effect(tx, q.name, m.messageId);
    });
    await twin.send(...withIds("a", "slow"));
    expect(await live.settled(2)).toEqual(["processed", "processed"]);
    expect([await db.effects(q.name), live.seen.storeErrors]).toEqual([["a", "slow"], []]);
    end.open();
    wire.cut();
  });

  test("a pool of the user's gets its connection back as it was", async () => {
    const q = await stack.line();
    const { pool, options } = db.open(1);
    const settings = isMysql
      ? "SELECT CONNECTION_ID(), @@wait_timeout, @@innodb_lock_wait_timeout, @@lock_wait_timeout, @@xa_detach_on_prepare"
      : "SELECT pg_backend_pid(), current_setting('lock_timeout') a, current_setting('idle_in_transaction_session_timeout') b";
    const read = () => pool.query(settings).then((result: any) => result.rows ?? result[0]);
    await pool.query(isMysql ? "SET wait_timeout = 777" : "SET lock_timeout = 777");
    const before = await read();
    const kit = await q.kit(options);
    await kit.consume(q.name, { guard: inbox() }, (m) => m.messageId === "b" && Promise.reject(new Error()));
    await q.send(...withIds("a", "b"));
    await kit.settled(2);
    expect(await read()).toEqual(before);
  });

  test("starts are counted for each key, up to 20, until they are forgotten", async () => {
    const { pool, options } = db.open();
    const starts = sqlStartCounter(await openStore((options as any).database ?? pool), "oncemq_inbox", "counter");
    const counts = [];
    for (let i = 0; i < 22; i++) counts.push(await starts.count("a"));
    expect(counts).toEqual(ids(22).map((_, i) => Math.min(i + 1, 20)));
    expect(await starts.count("b")).toBe(1);
    await starts.forget("a");
    expect([await starts.count("a"), await starts.count("b")]).toEqual([1, 2]);
  });
});
