import { setTimeout as sleep } from "node:timers/promises";
import type { Message } from "amqplib";
import { describe, expect, test } from "vitest";
import { type Client, DEDUP } from "./client.ts";
import { conformance, EMPTY_KEYS, KEY_PAIRS, ODD_KEYS, range, SIMILAR_NAMES, tally } from "./conformance.ts";

const twice = async ({ send }: Client, queue: string, key: unknown = "k") => [
  await send(queue, key),
  await send(queue, key),
];
const FILTERS = ["ack", "nack"];
const PASSES = ["ack", "ack"];

conformance(({ open, either, bundledOnly }) => {
  describe("a dedup queue", () => {
    test.for([true, false])(
      "nacks a copy of a queued message, and returns nothing (persistent: %s)",
      async (persistent) => {
        const { queue, send, drain } = await open();
        const name = await queue();
        expect(await send(name, "k", { persistent, body: "first" })).toBe("ack");
        expect(await send(name, "k", { persistent, body: "second" })).toBe("nack");
        expect(await drain(name)).toEqual(["first"]);
      },
    );

    test("drops a copy on a channel without confirms", async () => {
      const { queue, connection } = await open();
      const name = await queue();
      const channel = await connection.createChannel();
      for (const key of "kkj") {
        channel.sendToQueue(name, Buffer.from(key), { headers: { "x-deduplication-header": key } });
      }
      const bodies: string[] = [];
      await channel.consume(name, (message) => bodies.push(message!.content.toString()));
      await expect.poll(() => bodies.at(-1)).toBe("j");
      expect(bodies).toEqual(["k", "j"]);
    });

    test("keeps every message that has no key", async () => {
      const { queue, send, count } = await open();
      const name = await queue();
      expect(await tally(range(2).map(() => send(name, undefined, { messageId: "same" })))).toEqual({ ack: 2 });
      expect(await count(name)).toBe(2);
    });

    test.for(EMPTY_KEYS)("takes %s for no key, unlike the community plugin", async ([, key]) => {
      const client = await open();
      expect(await twice(client, await client.queue(), key)).toEqual(either({ bundled: PASSES, community: FILTERS }));
    });

    test.for(KEY_PAIRS)("compares keys: %s", async ([, first, second, same]) => {
      const { queue, send } = await open();
      const name = await queue();
      expect([await send(name, first), await send(name, second)]).toEqual(same ? FILTERS : PASSES);
    });

    test("stores each key once when four connections race", async () => {
      const { queue, another, count } = await open();
      const name = await queue();
      const clients = await Promise.all(range(4).map(another));
      const answers = clients.flatMap(({ send }) => range(200).map((key) => send(name, key)));
      expect(await tally(answers)).toEqual({ ack: 200, nack: 600 });
      expect(await count(name)).toBe(200);
    });

    test("dead-letters a copy with the reason maxlen", async () => {
      const client = await open();
      const dead = await client.queue({});
      const name = await client.queue({ [DEDUP]: true, ...deadLetterTo(dead) });
      expect(await twice(client, name)).toEqual(FILTERS);
      await expect.poll(() => client.count(dead)).toBe(1);
      expect((await client.take(dead)).properties.headers).toMatchObject({ "x-first-death-reason": "maxlen" });
    });

    test("spans priorities", async () => {
      const { queue, send, drain } = await open();
      const name = await queue({ [DEDUP]: true, "x-max-priority": 5 });
      expect([await send(name, "k", { priority: 1 }), await send(name, "k", { priority: 4 })]).toEqual(FILTERS);
      await drain(name);
      expect(await send(name, "k", { priority: 4 })).toBe("ack");
    });

    test.for([
      [true, FILTERS, FILTERS],
      ["true", FILTERS, FILTERS],
      [1, FILTERS, FILTERS],
      [false, PASSES, PASSES],
      ["false", PASSES, FILTERS],
      [0, PASSES, FILTERS],
    ] as const)("reads the argument %j", async ([value, bundled, community]) => {
      const client = await open();
      expect(await twice(client, await client.queue({ [DEDUP]: value }))).toEqual(either({ bundled, community }));
    });

    test.for([{}, { [DEDUP]: true, "x-queue-type": "quorum" }])("is not what %j declares", async (args) => {
      const client = await open();
      expect(await twice(client, await client.queue(args))).toEqual(PASSES);
    });

    bundledOnly("shares no keys with a queue of a similar name", async () => {
      const { queue, send } = await open();
      for (const name of SIMILAR_NAMES) await queue(undefined, name);
      expect(await tally(SIMILAR_NAMES.map((name) => send(name, "k")))).toEqual({ ack: 6 });
    });

    test("shares no keys with a queue or exchange of the same name in another vhost", async () => {
      for (const { queue, exchange, send, emit } of [await open(), await open()]) {
        expect(await send(await queue(undefined, "queue"), "k")).toBe("ack");
        expect(await emit(await exchange({}, "exchange"), "k")).toBe("ack");
      }
    });

    bundledOnly.for(ODD_KEYS)("is unharmed by a key of type %s", async ([, key, recognised]) => {
      const client = await open();
      const name = await client.queue();
      await client.send(name, "k", { persistent: false });
      expect(await twice(client, name, key)).toEqual(recognised ? FILTERS : PASSES);
      expect(await client.send(name, "k")).toBe("nack");
      expect(await client.drain(name)).toHaveLength(recognised ? 2 : 3);
      expect(await client.send(name, key)).toBe("ack");
    });
  });

  describe("a key is held", () => {
    test("while its message is unacknowledged or requeued, and until the ack", async () => {
      const { queue, send, take, channel } = await open();
      const name = await queue();
      await send(name, "k");
      const message = await take(name);
      expect(await send(name, "k")).toBe("nack");
      channel.nack(message);
      expect(await send(name, "k")).toBe("nack");
      channel.ack(await take(name));
      expect(await send(name, "k")).toBe("ack");
    });

    test("when its message goes straight to a consumer, and when that consumer leaves", async () => {
      const { queue, send, drain, count, open: openChannel } = await open();
      const name = await queue();
      const consumer = await openChannel();
      const received: Message[] = [];
      await consumer.consume(name, (message) => received.push(message!));
      expect([await send(name, "k"), await send(name, "k"), await send(name, "j")]).toEqual(["ack", "nack", "ack"]);
      await expect.poll(() => received).toHaveLength(2);
      consumer.ack(received[1]!);
      await consumer.close();
      await expect.poll(() => count(name)).toBe(1);
      expect([await send(name, "k"), await send(name, "j")]).toEqual(["nack", "ack"]);
      expect(await drain(name)).toEqual(["k", "j"]);
    });

    test("through a purge, if its message is unacknowledged", async () => {
      const { queue, send, take, channel } = await open();
      const name = await queue();
      await Promise.all([send(name, "held"), send(name, "ready")]);
      await take(name);
      await channel.purgeQueue(name);
      expect(await send(name, "ready")).toBe("ack");
      expect(await send(name, "held")).toBe(either({ bundled: "nack", community: "ack" }));
    });

    bundledOnly("past its message's expiration, until that message reaches the head", async () => {
      const { queue, send, drain } = await open();
      const name = await queue();
      await send(name, "head");
      await send(name, "k", { expiration: 1 });
      await sleep(5);
      expect(await send(name, "k")).toBe("nack");
      expect(await drain(name)).toEqual(["head"]);
      expect(await send(name, "k")).toBe("ack");
    });

    test("past the queue's TTL, if its message is unacknowledged", async () => {
      const { queue, send, channel } = await open();
      const name = await queue({ [DEDUP]: true, "x-message-ttl": 100 });
      await channel.consume(name, () => {});
      await send(name, "k");
      await sleep(200);
      expect(await send(name, "k")).toBe(either({ bundled: "nack", community: "ack" }));
    });
  });

  describe.for([
    ["a plain", {}],
    ["a priority", { "x-max-priority": 3 }],
    ["a dead-lettering", deadLetterTo("dead")],
    ["a dead-lettering priority", { "x-max-priority": 3, ...deadLetterTo("dead") }],
  ] as const)("%s dedup queue releases a key", ([, base]) => {
    async function setUp(args: object = {}) {
      const client = await open();
      await client.queue({}, "dead");
      const name = await client.queue({ [DEDUP]: true, ...base, ...args });
      return { ...client, name, emptied: () => expect.poll(() => client.count(name)).toBe(0) };
    }

    test("on a reject", async () => {
      const { name, send, take, channel } = await setUp();
      await send(name, "k");
      channel.reject(await take(name), false);
      expect(await send(name, "k")).toBe("ack");
    });

    test("on delivery without acknowledgement", async () => {
      const { name, send, channel } = await setUp();
      await send(name, "k");
      const received: unknown[] = [];
      await channel.consume(name, (message) => received.push(message), { noAck: true });
      expect([await send(name, "k"), await send(name, "k")]).toEqual(PASSES);
      await expect.poll(() => received).toHaveLength(3);
    });

    test.for([
      ["the message's expiration", {}, { expiration: 20 }],
      ["the queue's TTL", { "x-message-ttl": 20 }, {}],
    ] as const)("on %s", async ([, args, options]) => {
      const { name, send, emptied } = await setUp(args);
      await send(name, "k", options);
      await emptied();
      // The community plugin has a timer of its own for the key.
      if (either({ bundled: false, community: true })) await expect.poll(() => send(name, "k")).toBe("ack");
      else expect(await send(name, "k")).toBe("ack");
    });

    test("on a queue's TTL that is shorter than the message's", async () => {
      const { name, send, emptied } = await setUp({ "x-message-ttl": 20 });
      await send(name, "k", { expiration: 600_000 });
      await emptied();
      expect(await send(name, "k")).toBe(either({ bundled: "ack", community: "nack" }));
    });

    test("on a policy's TTL", async () => {
      const { name, send, emptied, setPolicy } = await setUp();
      await setPolicy(`^${name}$`, { "message-ttl": 20 });
      await send(name, "k");
      await emptied();
      expect(await send(name, "k")).toBe(either({ bundled: "ack", community: "nack" }));
    });

    test("when overflow drops the head", async () => {
      const { name, send, drain } = await setUp({ "x-max-length": 1 });
      expect([await send(name, "k"), await send(name, "j"), await send(name, "k")]).toEqual(["ack", "ack", "ack"]);
      expect(await drain(name)).toEqual(["k"]);
    });

    test("that was refused for overflow, and not the key of a refused copy", async () => {
      const { name, send, take } = await setUp({ "x-max-length": 1, "x-overflow": "reject-publish" });
      expect([await send(name, "k"), await send(name, "j"), await send(name, "k")]).toEqual(["ack", "nack", "nack"]);
      await take(name);
      expect(await send(name, "k")).toBe("nack");
      expect(await send(name, "j")).toBe("ack");
    });
  });

  describe("a dedup queue's keys", () => {
    test("go when it is deleted", async () => {
      const client = await open();
      const name = await client.queue();
      await client.send(name, "k");
      await client.channel.deleteQueue(name);
      expect(await twice(client, await client.queue(undefined, name))).toEqual(FILTERS);
    });

    test("let a rejected message come back through a delay queue", async () => {
      const { queue, send, take, count, channel } = await open();
      await queue({ "x-message-ttl": 0, ...deadLetterTo("work") }, "delay");
      await queue({ [DEDUP]: true, ...deadLetterTo("delay") }, "work");
      await send("work", "k");
      for (let round = 0; round < 3; round++) {
        channel.reject(await take("work"), false);
        await expect.poll(() => count("work")).toBe(1);
      }
    });

    // RabbitMQ keeps at most 2,048 messages in memory, and reloads the others without their ids.
    bundledOnly.for(["ack", "overflow", "purge"])("go with a backlog that is on disk: %s", async (removal) => {
      const { queue, send, channel, count, setPolicy } = await open();
      const name = await queue();
      const fill = () => tally(range(5000).map((key) => send(name, key)));
      expect(await fill()).toEqual({ ack: 5000 });
      if (removal === "purge") await channel.purgeQueue(name);
      if (removal === "overflow") {
        await setPolicy(name, { "max-length": 0 });
        await send(name, undefined);
        await expect.poll(() => count(name)).toBe(0);
      }
      if (removal === "ack") {
        const received: Message[] = [];
        const { consumerTag } = await channel.consume(name, (message) => received.push(message!));
        await expect.poll(() => received.length).toBe(5000);
        await channel.cancel(consumerTag);
        channel.ackAll();
      }
      expect(await fill()).toEqual({ ack: 5000 });
    });
  });

  describe("a policy", () => {
    test("that is added, edited and deleted leaves the argument in force", async () => {
      const client = await open();
      const name = await client.queue();
      await client.send(name, "k");
      for (const limit of [10, 20]) {
        await client.setPolicy(name, { "max-length": limit });
        expect(await twice(client, name, limit)).toEqual(FILTERS);
      }
      await client.deletePolicy();
      await expectCopy(client, name, either({ bundled: "nack", community: "ack" }));
    });

    test.for([true, false])("that says %s does not override the argument", async (value) => {
      const client = await open();
      const name = await client.queue();
      await client.send(name, "k");
      await client.setPolicy(name, { [DEDUP]: value });
      await expectCopy(client, name, either({ bundled: "nack", community: "ack" }));
    });

    test("switches a plain queue on, and off again", async () => {
      const client = await open();
      await client.setPolicy(".", { [DEDUP]: true });
      const name = await client.queue({});
      expect(await twice(client, name)).toEqual(FILTERS);
      await client.deletePolicy();
      await expect.poll(() => client.send(name, "k")).toBe("ack");
    });

    bundledOnly("switches on a queue in use, counts from then, and stays on through edits", async () => {
      const client = await open();
      const name = await client.queue({});
      await client.send(name, "k");
      await client.setPolicy(name, { [DEDUP]: true });
      expect(await twice(client, name)).toEqual(FILTERS);
      await client.setPolicy(name, { [DEDUP]: true, "max-length": 10 });
      expect(await client.send(name, "k")).toBe("nack");
      expect(await client.drain(name)).toEqual(["k", "k"]);
      expect(await twice(client, name)).toEqual(FILTERS);
    });

    bundledOnly("that switches on a queue in use lets an earlier message release a later one's key", async () => {
      const client = await open();
      const name = await client.queue({});
      await client.send(name, "k");
      await client.setPolicy(name, { [DEDUP]: true });
      expect(await twice(client, name)).toEqual(FILTERS);
      await client.channel.get(name, { noAck: true });
      expect(await twice(client, name)).toEqual(FILTERS);
      expect(await client.drain(name)).toEqual(["k", "k"]);
    });

    bundledOnly.for([{ [DEDUP]: "yes" }, { "x-cache-ttl": "1s" }])("is refused if it says %j", async (definition) => {
      const { setPolicy } = await open();
      await expect(setPolicy(".", definition)).rejects.toThrow(`${Object.keys(definition)[0]} must be`);
    });
  });
});

function deadLetterTo(queue: string) {
  return { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue };
}

/** The community plugin reacts to a policy a little later, so an ack is waited for. A nack must be the first answer. */
async function expectCopy({ send }: Client, queue: string, answer: string) {
  if (answer === "ack") await expect.poll(() => send(queue, "k")).toBe("ack");
  else expect(await send(queue, "k")).toBe(answer);
}
