import { setTimeout as sleep } from "node:timers/promises";
import { drizzle } from "drizzle-orm/mysql2";
import { createConnection, createPool } from "mysql2/promise";
import { describe, expect, onTestFinished, test } from "vitest";
import { fromDrizzle, inbox, layered, schemaSql } from "../../../../consumer-kit/index.ts";
import { manifest } from "../../../../infra/base/manifest.ts";
import { gate, ids, withIds } from "../support/stack.ts";
import { message, openOutboxStack } from "./support.ts";

const { databases, line, take, depth, drain, mysql, vhost, rows } = await openOutboxStack();

describe.each(databases)("$name", (db) => {
  test("a committed message arrives as kit.publish would send it, and a rolled-back one never does", async () => {
    const q = await line();
    const { kit, begin, commit } = await db.service(q);
    const undone = await begin();
    await undone.add(...message(q.name, "rolled-back"));
    await undone.rollback();

    const headers = {
      text: "it's \\ ? $1 :a 😀\0",
      bytes: Buffer.of(0, 255),
      big: { "!": "long", value: 7n },
      list: [1.5, null],
    };
    const options = {
      messageId: "é'\\?",
      key: 7n,
      headers,
      priority: 3,
      timestamp: 5,
      type: "t",
      expirationMs: 600_000,
    };
    for (const body of [{ text: "😀'\\?" }, Buffer.of(0, 39, 92, 255), Buffer.alloc(0)]) {
      await commit([q.name, "go.ü", body, options]);
      const [relayed] = await take(q.name);
      await kit.publish(q.name, "go.ü", body, options);
      const [direct] = await take(q.name);
      expect([relayed!.content, relayed!.fields.routingKey]).toEqual([direct!.content, "go.ü"]);
      expect(relayed!.properties).toEqual(direct!.properties);
    }
    await db.emptied();
    expect([await depth(q.name), kit.seen.problems]).toEqual([0, []]);
  });

  test("adds that are still under way at a rollback are rolled back", async () => {
    const q = await line();
    const { begin } = await db.service(q);
    const open = await begin();
    const adds = [
      open.add(...message(q.name, "keyed", { orderKey: "k" })),
      open.add(...message(q.name, "keyless")),
      open.add(q.name, "go", undefined),
    ];
    await Promise.all(adds).catch(open.rollback);
    await Promise.allSettled(adds);
    await db.emptied();
    expect(await drain(q.name)).toEqual([]);
  });

  test("adds that are sent behind one that deadlocks fail with it", async () => {
    const q = await line();
    const { begin } = await db.service(q);
    const sides = [await begin(), await begin()];
    for (const [n, { tx, add }] of sides.entries()) {
      if (db.name === "PostgreSQL") await tx.query("SET LOCAL deadlock_timeout = '20ms'");
      await add(...message(q.name, `${n}-own`, { orderKey: n }));
    }
    const ended = sides.map(async ({ add, commit, rollback }, n) => {
      const results = await Promise.allSettled([
        add(...message(q.name, `${n}-crossed`, { orderKey: 1 - n })),
        add(...message(q.name, `${n}-keyless`)),
        add(...message(q.name, `${n}-third`, { orderKey: `third-${n}` })),
      ]);
      const errors = results.flatMap((result) => (result.status === "rejected" ? [result.reason.message] : []));
      await (errors.length > 0 ? rollback() : commit());
      return errors;
    });
    const errors = await Promise.all(ended);
    expect(errors.flat()).toEqual(Array(3).fill(expect.stringMatching(/deadlock|is aborted/i)));
    const winner = errors.findIndex(({ length }) => length === 0);
    await db.emptied();
    expect((await drain(q.name)).sort()).toEqual(["crossed", "keyless", "own", "third"].map((id) => `${winner}-${id}`));
  });

  test("what cannot be sent is refused when it is added, and the transaction stays usable", async () => {
    const q = await line();
    const known = { ...manifest(q.topology, undefined), publishes: [q.name] };
    const { kit, pool, begin } = await db.service(q, { manifest: known, publisher: { maxMessageBytes: 100 } });
    const open = await begin();
    for (const [args, error] of [
      [["other", "go", {}], /not in this app's `publishes`/],
      [[q.name, "go", Buffer.alloc(101)], /past maxMessageBytes/],
      [[q.name, "go", undefined], /must be bytes or a JSON value/],
      [[q.name, "go\0", {}], /NUL/],
      [[q.name, "go", {}, { headers: { n: NaN } }], /AMQP cannot carry/],
      [[q.name, "go", {}, { orderKey: null }], /orderKey is missing/],
      [[q.name, "go", {}, { orderKey: "é".repeat(128) }], /at most 255 bytes/],
      [[q.name, "go", {}, { delayMs: -1 }], /delayMs must be/],
    ] as const) {
      await expect(open.add(...args)).rejects.toThrow(error);
    }
    await expect(kit.outbox.add(pool, q.name, "go", {})).rejects.toThrow(/takes a transaction/);
    const { messageId } = await open.add(q.name, "go", {});
    await open.commit();
    await db.emptied();
    expect(await drain(q.name)).toEqual([messageId]);
  });

  test("a handler's message takes effect once in the next service, through retries and repeated deliveries", async () => {
    const [first, next] = [await line({ retry: ["50ms"] }), await line()];
    const { kit } = await db.service(first);
    await kit.consume(first.name, { guard: inbox() }, async ({ body, attempt }: any, { publish }: any) => {
      await publish(next.name, "go", body);
      if (attempt === 1) throw new Error("not yet");
    });
    const { kit: nextKit } = await db.service(next, { relay: false });
    await nextKit.consume(next.name, { guard: inbox() }, ({ body }: any, { tx }: any) =>
      db.effect(tx, next.name, body.id),
    );
    const messages = ids(10).map((id) => ({ messageId: id, body: { id } }));
    await first.send(...messages, ...messages);
    const finals = (queue: string) =>
      kit.seen.outcomes.filter((each: any) => each.queue === queue && /processed|duplicate/.test(each.status)).length;
    await expect.poll(() => finals(first.name)).toBe(20);
    await db.emptied();
    await expect.poll(() => db.effects(next.name)).toEqual(ids(10));
    expect(await depth(next.name)).toBe(0);
  });

  test("a batch under layered() publishes, and its commit wakes the relay", async () => {
    const [first, next] = [await line(), await line()];
    const { kit } = await db.service(first, { relay: { pollMs: 3_600_000 } });
    await first.send(...withIds(...ids(5)));
    await kit.consumeBatch(first.name, { guard: layered() }, async (batch: any[], { publish }: any) => {
      for (const { messageId } of batch) await publish(next.name, "go", {}, { messageId });
    });
    expect((await take(next.name, 5)).map(({ properties }) => properties.messageId).sort()).toEqual(ids(5));
  });

  test("an add that the handler does not await is committed with it, fails it, or is reported", async () => {
    const [first, next] = [await line({ retry: [] }), await line()];
    const slowly = { publish: (_call: unknown, send: () => Promise<unknown>) => sleep(20).then(send) };
    const { kit } = await db.service(first, { middleware: [slowly] });
    let late: any;
    await kit.consume(
      first.name,
      { guard: inbox(), concurrency: 1 },
      async ({ messageId }: any, { tx, publish }: any) => {
        void publish(...message(next.name, `${messageId}-1`, { orderKey: "k" }));
        void kit.outbox.add(tx, ...message(next.name, `${messageId}-2`));
        if (messageId === "bad") void publish(next.name, "go", undefined);
        if (messageId === "caught") await publish(next.name, "go", undefined).catch(() => {});
        if (messageId === "throws") throw new Error("no");
        late = publish;
      },
    );
    await first.send(...withIds("fine", "bad", "caught", "throws"));
    await kit.settled(4);
    expect(Object.fromEntries(kit.seen.outcomes.map((each: any) => [each.messageId, each.status]))).toEqual({
      fine: "processed",
      bad: "parked",
      caught: "processed",
      throws: "parked",
    });
    await expect(late(next.name, "go", {})).rejects.toThrow(/has ended/);
    expect(kit.seen.problems).toContainEqual(expect.stringContaining("publish that came after its handler"));
    await db.emptied();
    expect((await drain(next.name)).sort()).toEqual(["caught-1", "caught-2", "fine-1", "fine-2"]);
  });

  test("a row under a guard's own database is relayed from there, also one left by an earlier run", async () => {
    const [first, next] = [await line(), await line()];
    await (await db.service(first, { relay: false })).commit(message(next.name, "left"));
    const { pool, options } = db.open();
    const kit = await first.kit({ relay: true, env: { ...first.env, MYSQL_URL: undefined } });
    const guard = inbox("database" in options ? (options as any) : { pool });
    await kit.consume(first.name, { guard }, (_, { publish }) => publish(next.name, "go", {}, { messageId: "new" }));
    expect((await take(next.name))[0]!.properties.messageId).toBe("left");
    await first.send({ messageId: "a" });
    expect((await take(next.name))[0]!.properties.messageId).toBe("new");
  });

  test("the rows of one order key are stored in the order of their commits, and other keys do not wait", async () => {
    const q = await line();
    const { kit, begin, commit } = await db.service(q);
    const slow = await begin();
    await slow.add(...message(q.name, "slow", { orderKey: "k" }));
    const commits: string[] = [];
    const second = commit(message(q.name, "second", { orderKey: "k" })).then(() => commits.push("second"));
    await commit(message(q.name, "other", { orderKey: "K" }), message(q.name, "keyless"));
    await slow.add(...message(q.name, "slow-too", { orderKey: "k" }));
    await kit.flushOutbox();
    expect((await drain(q.name)).sort()).toEqual(["keyless", "other"]);
    commits.push("slow");
    await Promise.all([slow.commit(), second]);
    await db.emptied();
    expect([commits, await drain(q.name)]).toEqual([
      ["slow", "second"],
      ["slow", "slow-too", "second"],
    ]);
  });
});

test("a service without an outbox cannot add rows, and the manifest's flag turns it on", async () => {
  const [first, next] = [await line({ retry: [] }), await line()];
  const kit = await first.kit();
  const parked = gate();
  kit.on("outcome", parked.open);
  await kit.consume(first.name, { guard: inbox() }, (_, { publish }) => void publish(next.name, "go", {}));
  await first.send({ messageId: "a" });
  await parked.opened;
  expect(kit.seen.outcomes[0]).toMatchObject({
    status: "parked",
    error: { message: expect.stringContaining("relay: true") },
  });

  await (await databases[0]!.service(next, { relay: false })).commit(message(next.name, "waiting"));
  await next.kit({ manifest: { ...manifest(next.topology, undefined), outbox: true } });
  expect((await take(next.name))[0]!.properties.messageId).toBe("waiting");
});

test("a transaction on a database that no relay reads is refused", async () => {
  const q = await line();
  const { kit } = await databases[0]!.service(q);
  await kit.flushOutbox();
  await rows(`CREATE DATABASE \`${vhost}_2\``);
  const other = await createConnection(mysql.url(`${vhost}_2`));
  onTestFinished(async () => void (await other.end(), await rows(`DROP DATABASE \`${vhost}_2\``)));
  for (const statement of schemaSql("mysql")) await other.query(statement);
  await expect(kit.outbox.add(other, q.name, "go", {})).rejects.toThrow(/No relay reads/);
});

test.each(["rowsAsArray", "nestTables"])("the relay reads through Drizzle on a pool with %s", async (option) => {
  const q = await line();
  const pool = createPool({ uri: mysql.url(vhost), [option]: true });
  onTestFinished(() => pool.end());
  const orm = drizzle(pool);
  const kit = await q.kit({ database: fromDrizzle(orm), relay: true } as object);
  await orm.transaction((tx) => kit.outbox.add(tx as never, q.name, "go", {}, { messageId: "a" }));
  expect((await take(q.name))[0]!.properties.messageId).toBe("a");
});
