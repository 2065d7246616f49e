import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { type Client, DEDUP, KEY, transaction } from "./client.ts";
import { conformance, EMPTY_KEYS, KEY_PAIRS, ODD_KEYS, range, SIMILAR_NAMES, tally } from "./conformance.ts";

const twice = async ({ emit }: Client, exchange: string, key: unknown = "k", headers = {}) => [
  await emit(exchange, key, { headers }),
  await emit(exchange, key, { headers }),
];
const FILTERS = ["ack", "return"];
const PASSES = ["ack", "ack"];

/** Repeats a key until it is routed again. That takes a whole window, and never ends if repeats extend it. */
async function expectWindow({ emit }: Client, exchange: string, windowMs: number, headers = {}) {
  const started = performance.now();
  expect(await emit(exchange, "timed", { headers })).toBe("ack");
  await expect.poll(() => emit(exchange, "timed", { headers })).toBe("ack");
  expect(performance.now() - started).toBeGreaterThan(windowMs - 5);
}

conformance(({ open, either, bundledOnly }) => {
  describe("a dedup exchange", () => {
    test("acks a copy, returns it if mandatory, and remembers the key after the message is gone", async () => {
      const { exchange, emit, drain } = await open();
      const name = await exchange();
      expect(await emit(name, "k", { body: "first" })).toBe("ack");
      expect([await emit(name, "k"), await emit(name, "k", { mandatory: false })]).toEqual(["return", "ack"]);
      expect(await drain(name)).toEqual(["first"]);
      expect(await emit(name, "k")).toBe("return");
    });

    test("fans out, whatever the routing key", async () => {
      const { exchange, queue, channel, publish, drain } = await open();
      const [name, other] = [await exchange(), await queue({})];
      await channel.bindQueue(other, name, "bound");
      expect([await publish(name, "one", "k"), await publish(name, "two", "k")]).toEqual(FILTERS);
      expect([await drain(name), await drain(other)]).toEqual([["k"], ["k"]]);
    });

    test("routes every message that has no key", async () => {
      const { exchange, emit } = await open();
      const name = await exchange();
      expect([await emit(name, undefined), await emit(name, undefined)]).toEqual(PASSES);
    });

    test.for(EMPTY_KEYS)("takes %s for no key, unlike the community plugin", async ([, key]) => {
      const client = await open();
      expect(await twice(client, await client.exchange(), key)).toEqual(
        either({ bundled: PASSES, community: FILTERS }),
      );
    });

    test.for(KEY_PAIRS)("compares keys: %s", async ([, first, second, same]) => {
      const { exchange, emit } = await open();
      const name = await exchange();
      expect([await emit(name, first), await emit(name, second)]).toEqual(same ? FILTERS : PASSES);
    });

    bundledOnly.for(ODD_KEYS)("is unharmed by a key of type %s", async ([, key, recognised]) => {
      const client = await open();
      expect(await twice(client, await client.exchange(), key)).toEqual(recognised ? FILTERS : PASSES);
    });

    test("routes each key once when four connections race", async () => {
      const { exchange, another, count } = await open();
      const name = await exchange();
      const clients = await Promise.all(range(4).map(another));
      const answers = clients.flatMap(({ emit }) => range(500).map((key) => emit(name, key)));
      expect(await tally(answers)).toEqual({ ack: 500, return: 1500 });
      expect(await count(name)).toBe(500);
    });

    test("works between a fanout and a topic exchange, in front of a quorum queue", async () => {
      const { channel, queue, publish, drain } = await open();
      await channel.assertExchange("front", "fanout");
      await channel.assertExchange("filter", DEDUP, { arguments: { "x-cache-size": "10", "x-cache-ttl": "600000" } });
      await channel.assertExchange("router", "topic");
      await channel.bindExchange("filter", "front", "");
      await channel.bindExchange("filter", "front", "twice");
      await channel.bindExchange("router", "filter", "");
      await channel.bindQueue(await queue({ "x-queue-type": "quorum" }, "paid"), "router", "*.paid");
      const answers = [];
      for (const key of "kkj") answers.push(await publish("front", "order.paid", key));
      expect(answers).toEqual(["ack", "return", "ack"]);
      expect(await drain("paid")).toEqual(["k", "j"]);
    });

    test("sends a copy to its alternate exchange", async () => {
      const client = await open();
      await client.channel.assertExchange("spare", "fanout");
      await client.channel.bindQueue(await client.queue({}, "copies"), "spare", "");
      const name = await client.exchange({ "alternate-exchange": "spare" });
      expect(await twice(client, name)).toEqual(PASSES);
      expect([await client.drain(name), await client.drain("copies")]).toEqual([["k"], ["k"]]);
    });

    test("remembers a key whose message a queue refused", async () => {
      const { channel, queue, emit } = await open();
      await channel.assertExchange("filter", DEDUP, { arguments: { "x-cache-size": 10 } });
      await channel.bindQueue(await queue({ "x-max-length": 0, "x-overflow": "reject-publish" }), "filter", "");
      expect([await emit("filter", "k"), await emit("filter", "k")]).toEqual(["nack", "return"]);
    });

    test("remembers a key whose message the next exchange could not route", async () => {
      const { channel, queue, emit } = await open();
      await channel.assertExchange("filter", DEDUP, { arguments: { "x-cache-size": 10 } });
      await channel.assertExchange("router", "fanout");
      await channel.bindExchange("router", "filter", "");
      expect(await emit("filter", "k")).toBe("return");
      await channel.bindQueue(await queue({}), "router", "");
      expect([await emit("filter", "k"), await emit("filter", "j")]).toEqual(["return", "ack"]);
    });

    test("remembers a key whose transaction was rolled back", async () => {
      const { connection, exchange, emit, drain } = await open();
      const name = await exchange();
      const channel = await connection.createChannel();
      await transaction(channel, "select");
      channel.publish(name, "", Buffer.from("k"), { headers: { [KEY]: "k" } });
      await transaction(channel, "rollback");
      expect([await emit(name, "k"), await emit(name, "j")]).toEqual(["return", "ack"]);
      expect(await drain(name)).toEqual(["j"]);
    });

    test("drops a dead letter whose key it has seen", async () => {
      const { exchange, queue, emit, send, drain, count } = await open();
      const name = await exchange();
      const delay = await queue({ "x-message-ttl": 0, "x-dead-letter-exchange": name });
      await emit(name, "k");
      await drain(name);
      await send(delay, "k");
      await send(delay, "j");
      await expect.poll(() => count(name)).toBeGreaterThan(0);
      expect(await drain(name)).toEqual(["j"]);
    });

    test("takes no key while nothing is bound to it", async () => {
      const { channel, queue, emit } = await open();
      await channel.assertExchange("filter", DEDUP, { arguments: { "x-cache-size": 10 } });
      expect(await emit("filter", "k")).toBe("return");
      await channel.bindQueue(await queue({}), "filter", "");
      expect(await emit("filter", "k")).toBe(either({ bundled: "ack", community: "return" }));
    });

    test("keeps its keys and settings when it is declared again, and starts afresh after a deletion", async () => {
      const client = await open();
      const name = await client.exchange();
      await client.emit(name, "k");
      await client.exchange({ "x-cache-size": 5, "x-cache-ttl": 1 }, name);
      await sleep(5);
      expect(await client.emit(name, "k")).toBe("return");
      await client.channel.deleteExchange(name);
      expect(await twice(client, await client.exchange({}, name))).toEqual(FILTERS);
    });

    test("keeps its keys through an unrelated policy", async () => {
      const client = await open();
      const name = await client.exchange();
      await client.emit(name, "k");
      await client.setPolicy(name, { "max-length": 10 });
      expect(await client.emit(name, "k")).toBe("return");
      await client.deletePolicy();
      expect(await client.emit(name, "k")).toBe("return");
    });

    bundledOnly("shares no keys with an exchange of a similar name", async () => {
      const { exchange, emit } = await open();
      for (const name of SIMILAR_NAMES) await exchange({}, name);
      expect(await tally(SIMILAR_NAMES.map((name) => emit(name, "k")))).toEqual({ ack: 6 });
    });
  });

  describe("the window", () => {
    test.for([300, "300"])("is x-cache-ttl %j", async (ttl) => {
      const client = await open();
      await expectWindow(client, await client.exchange({ "x-cache-size": "10", "x-cache-ttl": ttl }), 300);
    });

    test.for([{}, { "x-cache-ttl": 1 }, { "x-cache-ttl": 600_000 }])("is the header's, over %j", async (args) => {
      const client = await open();
      await expectWindow(client, await client.exchange(args), 300, { "x-cache-ttl": 300 });
    });

    test.for([0, -1])("is closed for the header %d", async (ttl) => {
      const client = await open();
      expect(await twice(client, await client.exchange(), "k", { "x-cache-ttl": ttl })).toEqual(PASSES);
    });

    bundledOnly("is the header's if that is a numeric string, and the exchange's if it is malformed", async () => {
      const client = await open();
      const name = await client.exchange();
      await expectWindow(client, name, 300, { "x-cache-ttl": "300" });
      for (const [key, ttl] of ["1s", { ms: 1 }, null, 0.5].entries()) {
        expect(await twice(client, name, key, { "x-cache-ttl": ttl })).toEqual(FILTERS);
      }
    });

    test("is a policy's, where the exchange has none", async () => {
      const client = await open();
      const name = await client.exchange();
      await client.setPolicy(name, { "x-cache-ttl": 300 });
      await expectWindow(client, name, 300);
    });
  });

  describe("a full cache", () => {
    bundledOnly("holds exactly the newest x-cache-size keys", async () => {
      const { exchange, emit } = await open();
      const name = await exchange({ "x-cache-size": 100 });
      const emitAll = (from: number, count: number) => tally(range(count).map((key) => emit(name, from + key)));
      expect(await emitAll(0, 1000)).toEqual({ ack: 1000 });
      expect(await emitAll(900, 100)).toEqual({ return: 100 });
      expect([await emit(name, 899), await emit(name, 901), await emit(name, 900)]).toEqual(["ack", "return", "ack"]);
    });

    bundledOnly("is neither overfull nor short after connections have raced", async () => {
      const { exchange, emit, another } = await open();
      const name = await exchange({ "x-cache-size": 50 });
      const clients = await Promise.all(range(4).map(another));
      await Promise.all(clients.flatMap((client, index) => range(1000).map((n) => client.emit(name, n * 4 + index))));
      // A window of 0 asks for a key without adding it.
      const probes = range(4000).map((key) => emit(name, key, { headers: { "x-cache-ttl": 0 } }));
      expect(await tally(probes)).toEqual({ return: 50, ack: 3950 });
    });

    bundledOnly("counts a key that expired and came again as new", async () => {
      const { exchange, emit } = await open();
      const name = await exchange({ "x-cache-size": 2 });
      await emit(name, "again", { headers: { "x-cache-ttl": 1 } });
      await emit(name, "old");
      await expect.poll(() => emit(name, "again")).toBe("ack");
      await emit(name, "new");
      expect([await emit(name, "again"), await emit(name, "old")]).toEqual(["return", "ack"]);
    });
  });

  describe("declaring", () => {
    test.for(["memory", "disk"])("accepts x-cache-persistence %s", async (persistence) => {
      const client = await open();
      expect(await twice(client, await client.exchange({ "x-cache-persistence": persistence }))).toEqual(FILTERS);
    });

    async function expectRefused(args: object) {
      const { open: openChannel, channel } = await open();
      const declared = (await openChannel()).assertExchange("refused", DEDUP, { arguments: args });
      await expect(declared).rejects.toMatchObject({ code: 406 });
      await expect(declared).rejects.toThrow(Object.keys(args).at(-1) ?? "x-cache-size");
      await expect(channel.checkExchange("refused")).rejects.toMatchObject({ code: 404 });
    }

    test.for([
      {},
      { "x-cache-size": 0 },
      { "x-cache-size": 1, "x-cache-ttl": 0 },
      { "x-cache-size": 1, "x-cache-persistence": "ram" },
    ])("refuses %j, and names the argument", expectRefused);

    bundledOnly.for([
      { "x-cache-size": "10k" },
      { "x-cache-size": "0" },
      { "x-cache-size": 1.5 },
      { "x-cache-size": "é".repeat(500) },
      { "x-cache-size": { keys: [1] } },
      { "x-cache-size": 1, "x-cache-ttl": "1s" },
      { "x-cache-size": 1, "x-cache-persistence": true },
    ])("refuses malformed arguments (%#)", expectRefused);
  });
});
