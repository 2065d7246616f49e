import { setTimeout as sleep } from "node:timers/promises";
import { createPool } from "mysql2/promise";
import { Registry } from "prom-client";
import { describe, expect, onTestFinished, test } from "vitest";
import { relay } from "../support/proxy.ts";
import { ids } from "../support/stack.ts";
import { message, openOutboxStack } from "./support.ts";

const { databases, line, take, drain, depth, withChannel } = await openOutboxStack();

describe.each(databases)("$name", (db) => {
  test("a long transaction that commits after later ones blocks nothing, and is published", async () => {
    const q = await line();
    const [writer, { kit }] = [await db.service(q, { relay: false }), await db.service(q)];
    const long = await writer.begin();
    await long.add(...message(q.name, "long"));
    await writer.commit(...ids(20).map((id) => message(q.name, id)));
    await kit.flushOutbox();
    expect([(await drain(q.name)).sort(), await db.count()]).toEqual([ids(20), 0]);
    await long.commit();
    expect((await take(q.name))[0]!.properties.messageId).toBe("long");
  });

  test("several relays publish each row once, and each key's rows in order", async () => {
    const q = await line();
    const services = await Promise.all([1, 2, 3].map(() => db.service(q, { relay: { pollMs: 5 } })));
    const keys = ids(6, "k");
    const rowsOf = (key: string) => ids(20, `${key}-`);
    await Promise.all(
      keys.map(async (orderKey) => {
        for (const [i, id] of rowsOf(orderKey).entries()) {
          await services[i % 3]!.commit(message(q.name, id, { orderKey }), message(q.name, `free-${id}`));
        }
      }),
    );
    await db.emptied();
    const stored = await drain(q.name);
    expect([stored.length, new Set(stored).size]).toEqual([240, 240]);
    for (const key of keys) expect(stored.filter((id) => id.startsWith(key))).toEqual(rowsOf(key));
  });

  test("a delayed row waits for its time, and holds back only the later rows of its key", async () => {
    const q = await line();
    const { kit, commit } = await db.service(q);
    const storedAt = new Map<string, number>();
    kit.on("published", ({ messageId }: any) => storedAt.set(messageId, performance.now()));
    const start = performance.now();
    await commit(
      message(q.name, "tomorrow", { delayMs: 86_400_000, orderKey: "a" }),
      message(q.name, "after-tomorrow", { orderKey: "a" }),
      message(q.name, "now", { orderKey: "b" }),
      message(q.name, "soon", { delayMs: 500, orderKey: "b" }),
      message(q.name, "after-soon", { orderKey: "b" }),
    );
    await expect.poll(() => db.count()).toBe(2);
    expect(await drain(q.name)).toEqual(["now", "soon", "after-soon"]);
    expect(storedAt.get("soon")! - start).toBeGreaterThanOrEqual(500);
  });

  test("a row for a missing exchange fails visibly, holds back only its key, and goes once it can", async () => {
    const q = await line();
    const registry = new Registry();
    const { kit, commit } = await db.service(q, { metrics: registry });
    const gauges = () =>
      Promise.all(
        ["backlog", "failed", "oldest_seconds"].map(
          async (name) => (await registry.getSingleMetric(`oncemq_outbox_${name}`)!.get()).values[0]!.value,
        ),
      );
    const missing = `${q.name}-missing`;
    await commit(
      message(missing, "first", { orderKey: "a" }),
      message(q.name, "second", { orderKey: "a" }),
      message(q.name, "other", { orderKey: "b" }),
    );
    await expect.poll(gauges).toEqual([2, 1, expect.toSatisfy((seconds: number) => seconds > 0)]);
    expect(await drain(q.name)).toEqual(["other"]);
    expect(kit.seen.problems).toEqual([expect.stringMatching(/An outbox row failed.*NOT_FOUND/)]);

    await withChannel(async (channel) => {
      await channel.assertExchange(missing, "fanout", { alternateExchange: q.name });
    });
    await expect.poll(gauges).toEqual([0, 0, 0]);
    expect(await drain(q.name)).toEqual(["first", "second"]);
  });

  test("close() publishes the last commit", async () => {
    const q = await line();
    const { kit, commit } = await db.service(q);
    await commit(message(q.name, "last"));
    await kit.close();
    expect([await depth(q.name), await db.count()]).toEqual([1, 0]);
  });

  test("an idle relay sends one query a second, also while rows are delayed", async () => {
    const q = await line();
    await (await db.service(q, { relay: false })).commit(message(q.name, "later", { delayMs: 3_600_000 }));
    const proxy = await relay(db.url);
    const { kit, commit } = await db.service(q, { relay: true }, proxy.url);
    await commit(message(q.name, "now"));
    await kit.flushOutbox();
    const start = performance.now();
    let queries = 0;
    proxy.toServer = () => (queries++, "pass");
    await sleep(2100);
    // The last transaction's connection may still be restoring its settings.
    expect(queries).toBeLessThanOrEqual((performance.now() - start) / 1000 + 2);
    expect(queries).toBeGreaterThan(0);
  });
});

test("a relay sees new rows through connections with autocommit off", async () => {
  const [db] = databases;
  const q = await line();
  const writer = await db!.service(q, { relay: false });
  const pool = createPool({ uri: db!.url, connectionLimit: 1 });
  onTestFinished(() => pool.end());
  await pool.query("SET autocommit = 0");
  const { kit } = await db!.service(q, { mysql: pool });
  await kit.flushOutbox();
  await writer.commit(message(q.name, "new"));
  await kit.flushOutbox();
  expect(await drain(q.name)).toEqual(["new"]);
});
