import { createHash } from "node:crypto";
import { afterAll, describe, it, type TestContext } from "vitest";
import { chain, inbox, INBOX_TABLE_SQL, PermanentError, redisGuard } from "../../../../consumer-kit/index.ts";
import { runSql } from "../../../../infra/targets/local/mysql.ts";
import { freePorts } from "../../../../infra/targets/local/ports.ts";
import { forgetKey, KeyRecords, showKey } from "../../../../operations/commands/key.ts";
import { replay } from "../../../../operations/parked/commands.ts";
import { sharedMysql, sharedRedis, uniqueName } from "../../../support/servers.ts";
import { at, openVhost } from "../support.ts";

const [redis, mysql] = await Promise.all([sharedRedis(), sharedMysql()]);
const database = uniqueName("keys");
await runSql(mysql.spec, [`CREATE DATABASE \`${database}\``, `USE \`${database}\``, INBOX_TABLE_SQL]);
afterAll(() => runSql(mysql.spec, [`DROP DATABASE \`${database}\``]));

const topology = { exchanges: { orders: { type: "fanout" } }, queues: { payments: { bind: { orders: "" } } } };
const stores = { redis: redis.access, mysql: { address: at(mysql.spec.port), login: mysql.spec.administrator } };

async function consumed({ onTestFinished, expect }: TestContext, options: object, handler: () => unknown = () => {}) {
  const vhost = await openVhost(onTestFinished);
  await vhost.deploy(topology);
  const kit = await vhost.kit(topology, { ...stores, mysql: { ...stores.mysql, database } });
  const outcomes: string[] = [];
  kit.on("outcome", ({ status }) => outcomes.push(status));
  await kit.consume("payments", { guard: chain(redisGuard(), inbox()), ...options }, handler);
  const outputs = vhost.outputs(topology, stores);
  const query = (...parts: string[]) => ({ queue: "payments", parts, table: "oncemq_inbox" });
  return {
    ...vhost,
    outputs,
    outcomes,
    query,
    show: async (...parts: string[]) => JSON.parse(await showKey(outputs, query(...parts), "json")),
    /** Publishes a message, and gives its outcome. */
    async deliver(id: string) {
      const count = outcomes.length;
      await vhost.send("orders", "", [id]);
      await expect.poll(() => outcomes.length).toBe(count + 1);
      return outcomes.at(-1);
    },
  };
}

describe.concurrent("a key", () => {
  it("is shown in Redis and the inbox, and takes effect again once it is forgotten", async (test) => {
    const stack = await consumed(test, {});
    const id = "pay'; -- ?? ü";
    test.expect(await stack.show(id)).toMatchObject({ skipped: false, redis: null, inbox: [] });
    test
      .expect([await stack.deliver(id), await stack.deliver(id), await stack.deliver("other")])
      .toEqual(["processed", "duplicate", "processed"]);
    const shown = await stack.show(id);
    test.expect(shown).toMatchObject({ skipped: true, redis: { state: "completed" }, inbox: [{ database }] });
    test.expect(Math.abs(Date.parse(shown.inbox[0].processedAt) - Date.now())).toBeLessThan(300_000);
    test.expect(await showKey(stack.outputs, stack.query(id), "text")).toContain("because its writes were committed");

    const refuse = () => Promise.reject(new Error("no"));
    await test.expect(forgetKey(stack.outputs, stack.query(id), refuse)).rejects.toThrow("no");
    test.expect(await stack.deliver(id)).toBe("duplicate");
    test.expect(await forgetKey(stack.outputs, stack.query(id))).toMatch(/^Forgotten/);
    test.expect([await stack.deliver(id), await stack.deliver("other")]).toEqual(["processed", "duplicate"]);
  });

  it("is found by its parts and its consumer's name, and in Redis alone", async (test) => {
    const consumer = uniqueName("billing");
    const stack = await consumed(test, { guard: redisGuard(), name: consumer, key: (m: any) => [7, m.body.id] });
    await stack.deliver("p1");
    test.expect(await stack.show("7", "p1")).toMatchObject({ skipped: false });
    test
      .expect(await showKey(stack.outputs, { ...stack.query("7", "p1"), consumer }, "text"))
      .toContain("because Redis says");
  });

  it("is not forgotten while its handler runs", async (test) => {
    let finish!: () => void;
    const finished = new Promise<void>((resolve) => (finish = resolve));
    const stack = await consumed(test, {}, () => finished);
    await stack.send("orders", "", ["p1"]);
    await test.expect.poll(() => stack.show("p1")).toMatchObject({ redis: { state: "processing" }, inbox: [] });
    await test.expect(forgetKey(stack.outputs, stack.query("p1"))).rejects.toThrow("A handler is working");
    finish();
  });

  it("of a parked message is free, so its replay runs", async (test) => {
    let broken = true;
    const stack = await consumed(test, {}, () => (broken ? Promise.reject(new PermanentError("bug")) : undefined));
    test.expect(await stack.deliver("p1")).toBe("parked");
    broken = false;
    await replay(stack.outputs, "payments", {});
    await test.expect.poll(() => stack.outcomes).toEqual(["parked", "processed"]);
  });

  it("shows the message that was parked with it, and that message's error", async (test) => {
    // Long enough for the header to hold the key's hash.
    const tenant = "é".repeat(128);
    const stack = await consumed(test, { key: (m: any) => [tenant, m.body.id] }, () => {
      throw new PermanentError("card declined\n\x1b[2Jby the bank");
    });
    for (const id of ["p1", "p12"]) await stack.deliver(id);
    const entry = { id: "p1", reason: "permanent", attempts: 1, error: test.expect.stringContaining("card declined") };
    test.expect((await stack.show("p1")).parked.matches).toMatchObject([{ ...entry, matchedBy: "messageId" }]);
    test.expect((await stack.show(tenant, "p1")).parked.matches).toMatchObject([{ ...entry, matchedBy: "key" }]);
    const text = await showKey(stack.outputs, stack.query("p1"), "text");
    test.expect(text).toMatch(/Parked +message "p1" at .*permanent.*\n +card declined\n +\\u001b\[2Jby the bank\n/);
    test.expect(await showKey(stack.outputs, stack.query("p"), "text")).toMatch(/Parked +no message/);
    test.expect(await stack.ready("payments.parked")).toBe(2);

    const [closed] = await freePorts(1);
    const withDown = (name: string, url: string) => {
      const environment = { ...stack.outputs.environment, [name]: `${url}127.0.0.1:${closed}` };
      return showKey({ ...stack.outputs, environment }, stack.query("p1"), "text");
    };
    test.expect(await withDown("AMQP_URLS", "amqp://")).toMatch(/Inbox +no record\n +Parked +unknown.*Cannot connect/);
    await test.expect(withDown("MYSQL_URL", "mysql://a@")).rejects.toThrow(/Cannot read MySQL[^]*card declined/);
  });

  it("that is not the message id is found by its header, or else guessed from the content", async (test) => {
    const stack = await consumed(test, {});
    const long = "é".repeat(128);
    const parked = {
      header: ['{"n":1}', { "x-oncemq-key": '["acme","7"]' }],
      digest: ["{}", { "x-oncemq-key": `sha256:${createHash("sha256").update(long).digest("hex")}` }],
      "other key": ['{"tenant":"acme","order":7}', { "x-oncemq-key": "other" }],
      body: ['{"tenant":"acme","order":7}', {}],
      "body and header": ['{"order":7}', { tenant: "acme" }],
      "longer id": ['{"tenant":"acme","order":77}', { "x-oncemq-attempts": 7 }],
      escaped: ['{"name":"caf\\u00e9 (1)","id":9007199254740993}', {}],
    } as const;
    await stack.withChannel(async (channel) => {
      for (const [messageId, [body, headers]] of Object.entries(parked).reverse()) {
        channel.publish("payments.retry", "parked", Buffer.from(body), { messageId, headers });
      }
      await channel.waitForConfirms();
    });
    const found = async (...parts: string[]) =>
      (await stack.show(...parts)).parked.matches.map(({ id, matchedBy }: any) => `${id}: ${matchedBy}`);
    test.expect(await found("acme", "7")).toEqual(["header: key", "body and header: content", "body: content"]);
    test.expect(await found(long)).toEqual(["digest: key"]);
    test.expect(await found("café (1)", "9007199254740993")).toEqual(["escaped: content"]);
    test.expect(await showKey(stack.outputs, stack.query("77"), "text")).toMatch(/Parked\? [^]*may be another message/);
  });

  it("that parked a conflict lets its replay through only once it is forgotten", async (test) => {
    const stack = await consumed(test, { detectConflicts: true, key: () => "same" });
    test.expect([await stack.deliver("p1"), await stack.deliver("p2")]).toEqual(["processed", "parked"]);
    await replay(stack.outputs, "payments", { reason: "conflict" });
    await test.expect.poll(() => stack.outcomes.slice(2)).toEqual(["parked"]);
    await forgetKey(stack.outputs, stack.query("same"));
    await replay(stack.outputs, "payments", {});
    await test.expect.poll(() => stack.outcomes.slice(3)).toEqual(["processed"]);
  });

  it("is looked for in the caller's stores when the stack has none, and a store that is down is an error", async (test) => {
    const stack = await consumed(test, {});
    await stack.deliver("p1");
    const bare = { ...stack.outputs, servers: { ...stack.outputs.servers, redis: undefined, mysql: undefined } };
    const read = (ambient: Record<string, string>) => {
      const key = new KeyRecords(bare, stack.query("p1"), ambient);
      return key.read().finally(() => key.close());
    };
    test.expect(() => read({})).toThrow("no Redis and no MySQL");
    test
      .expect(await read({ MYSQL_URL: mysql.url(database) }))
      .toMatchObject({ redis: undefined, inbox: [{ database }] });
    const [closed] = await freePorts(1);
    await test.expect(read({ REDIS_URL: `redis://127.0.0.1:${closed}` })).rejects.toThrow("Cannot read Redis");
  });
});
