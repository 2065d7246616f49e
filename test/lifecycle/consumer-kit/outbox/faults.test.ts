/** Whatever fails, every committed row is stored, and the first copies of a key's rows are stored in order. */
import { describe, expect, test } from "vitest";
import { message, openOutboxStack } from "../../../servers/consumer-kit/outbox/support.ts";
import { runScript } from "../../../servers/consumer-kit/support/processes.ts";
import { BASIC_ACK, onFirst, relay } from "../../../servers/consumer-kit/support/proxy.ts";
import { ids } from "../../../servers/consumer-kit/support/stack.ts";
import type { Step } from "./failing-relay.ts";

const { databases, line, drain } = await openOutboxStack();
const WINDOW = { window: "1h", maxKeys: 10_000 };
const STEPS: Step[] = ["claiming", "claimed", "about to send", "sending", "deleting"];
const [free, a, b] = [ids(10, "free"), ids(5, "a"), ids(5, "b")];

const backlog = (exchange: string) => [
  ...free.map((id) => message(exchange, id)),
  ...[...a, ...b].map((id) => message(exchange, id, { orderKey: id[0] })),
];

function expectAllInOrder(stored: string[]) {
  const first = (prefix: string) => [...new Set(stored)].filter((id) => id.startsWith(prefix));
  expect([first("free").sort(), first("a"), first("b")]).toEqual([free, a, b]);
}

describe.each(databases)("$name", (db) => {
  describe.each(["SIGKILL", "SIGSTOP"])("another relay takes over after %s", (signal) => {
    test.each(STEPS)("%s", async (step) => {
      const q = await line({}, { dedupe: WINDOW });
      const writer = await db.service(q, { relay: false });
      await writer.commit(...backlog(q.name));
      const failing = runScript(new URL("failing-relay.ts", import.meta.url), q.env, db.url, signal, step);
      await expect.poll(() => failing.lines).toEqual(["signalled"]);
      expect(await db.count()).toBe(20);
      const successor = await db.service(q);
      await db.emptied();
      expectAllInOrder(await drain(q.name));
      if (signal === "SIGKILL") return;

      // The relay that wakes up has lost its claim, and goes on with new rows.
      await successor.kit.close();
      await writer.commit(message(q.name, "new", { orderKey: "a" }));
      failing.child.kill("SIGCONT");
      await db.emptied();
      failing.child.kill("SIGTERM");
      expect([await failing.ended, await drain(q.name)]).toEqual([0, expect.arrayContaining(["new"])]);
    });
  });

  test("the broker goes away with confirms outstanding, while the service keeps committing", async () => {
    const q = await line({}, { dedupe: WINDOW });
    const proxy = await relay(q.env.AMQP_URLS!);
    const { kit, commit } = await db.service(q, { amqp: proxy.url, publisher: { timeoutMs: 500 } });
    proxy.toClient = (chunk) => (chunk.includes(BASIC_ACK) ? ((proxy.refusing = true), "cut") : "pass");
    await commit(...backlog(q.name).slice(0, 12));
    await expect.poll(() => kit.ready).toBe(false);
    await commit(...backlog(q.name).slice(12));
    await expect.poll(() => db.count("last_error LIKE '%not confirmed%'")).toBeGreaterThan(0);
    expect([await db.count(), await db.count("failed")]).toEqual([20, 0]);
    proxy.heal();
    await db.emptied();
    expectAllInOrder(await drain(q.name));
  });

  test.each([
    ["before it deletes what was stored", "DELETE", "cut"],
    ["with a claim of unknown outcome", "COMMIT", "pass-and-cut"],
  ] as const)("the database goes away %s", async (_, statement, action) => {
    const q = await line();
    await (await db.service(q, { relay: false })).commit(...backlog(q.name));
    const proxy = await relay(db.url);
    const matches = (chunk: Buffer) => new RegExp(`${statement}\\b`).test(chunk.toString("latin1"));
    proxy.toServer = (chunk) => (proxy.refusing ? "cut" : matches(chunk) ? ((proxy.refusing = true), action) : "pass");
    const { kit } = await db.service(q, { relay: { leaseMs: 1000, pollMs: 50 } }, proxy.url);
    await expect.poll(() => kit.seen.problems.length).toBeGreaterThan(1);
    expect([kit.seen.problems[0], await db.count()]).toEqual([expect.stringContaining("cannot use its database"), 20]);
    proxy.heal();
    await db.emptied();
    expectAllInOrder(await drain(q.name));
  });
});

const ROUTES = [
  { name: "no deduplication", queue: {}, exchange: {}, copies: 2 },
  { name: "a dedup queue", queue: { dedupe: true }, exchange: {}, copies: 1 },
  { name: "a dedup exchange", queue: { type: "quorum" }, exchange: { dedupe: WINDOW }, copies: 1 },
  { name: "a replicated dedup queue", queue: { type: "quorum", dedupe: WINDOW }, exchange: {}, copies: 1 },
];

describe.each(ROUTES)("through $name", ({ queue, exchange, copies }) => {
  const db = databases[0]!;

  test("rows that a full queue refuses wait for room, also for a relay that never saw the refusal", async () => {
    const [q, other] = [await line({ ...queue, maxLength: 12 }, exchange), await line()];
    const first = await db.service(q, { relay: { leaseMs: 1000 } });
    await first.commit(...backlog(q.name));
    await expect.poll(() => db.count("last_error IS NOT NULL")).toBeGreaterThan(0);
    await first.commit(message(other.name, "elsewhere"));
    await expect.poll(() => drain(other.name)).toEqual(["elsewhere"]);
    await first.kit.close({ timeoutMs: 500 });
    expect(await db.count("failed")).toBe(0);

    await db.service(q);
    const stored: string[] = [];
    await expect.poll(async () => (stored.push(...(await drain(q.name))), db.count())).toBe(0);
    expectAllInOrder([...stored, ...(await drain(q.name))]);
  });

  test("a second row with one message id is deleted, and a row whose confirm is lost is stored", async () => {
    const q = await line(queue, exchange);
    const proxy = await relay(q.env.AMQP_URLS!);
    const { commit } = await db.service(q, { amqp: proxy.url });
    for (let i = 0; i < 2; i++) await commit(message(q.name, "twice")).then(db.emptied);
    expect(await drain(q.name)).toHaveLength(copies);

    const rule = (proxy.toClient = onFirst(BASIC_ACK, "cut"));
    await commit(...backlog(q.name));
    await db.emptied();
    expect(rule.fired).toBe(true);
    expectAllInOrder(await drain(q.name));
  });
});
