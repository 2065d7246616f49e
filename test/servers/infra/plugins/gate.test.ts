import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, expect, test } from "vitest";
import { api } from "../../../../infra/clients/management.ts";
import { sharedBroker } from "../../../support/servers.ts";
import { type Broker, KEY, sandbox, transaction } from "./client.ts";
import { EMPTY_KEYS, KEY_PAIRS, ODD_KEYS, onEachSeries, range, tally } from "./conformance.ts";
import { addGate, consumeAll, fill, gateArguments, gated, ONE_MESSAGE, QUORUM } from "./gate.ts";

const AT_LEAST_ONCE = { ...QUORUM, "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish" };

onEachSeries("a gate on one node", (series) => {
  let broker: Broker;
  beforeAll(async () => void (broker = await sharedBroker("bundled", series)));
  const open = () => sandbox(broker);
  const shown = (vhost: string, name: string) => broker.management.get<any>(api`queues/${vhost}/${name}`);
  const keyCount = async (vhost: string, gate: string) => (await shown(vhost, gate)).gate_keys;

  test("acks a copy and does not store it, also after the first was consumed", async () => {
    const client = await open();
    const { gate, target } = await gated(client);
    expect(await client.send(gate, "k", { body: "first" })).toBe("ack");
    expect(await client.send(gate, "k", { body: "second" })).toBe("ack");
    expect(await client.drain(target)).toEqual(["first"]);
    await Promise.all([client.channel.purgeQueue(gate), client.channel.purgeQueue(target)]);
    expect(await client.send(gate, "k")).toBe("ack");
    expect(await client.drain(target)).toEqual([]);
  });

  test("stores racing copies once and in order, far past the point where it blocks a channel", async () => {
    const client = await open();
    const { gate, target } = await gated(client);
    const clients = [client, await client.another(), await client.another()];
    const keys = range(2000).map(String);
    const answers = clients.flatMap(({ send }) => keys.flatMap((key) => [send(gate, key), send(gate, key)]));
    expect(await tally(answers)).toEqual({ ack: 12_000 });
    expect(await consumeAll(client, target)).toEqual(keys);
  });

  test("filters on a channel without confirms, and in a transaction only once it commits", async () => {
    const client = await open();
    const { gate, target } = await gated(client);
    const channel = await client.connection.createChannel();
    const send = (key: string) => channel.sendToQueue(gate, Buffer.from(key), { headers: { [KEY]: key } });
    const keys = range(1000).map(String);
    for (const key of [...keys, ...keys, "last"]) send(key);
    await expect.poll(() => client.count(target)).toBeGreaterThanOrEqual(1001);

    await transaction(channel, "select");
    send("in a transaction");
    await transaction(channel, "rollback");
    send("in a transaction");
    send("in a transaction");
    await transaction(channel, "commit");
    expect(await consumeAll(client, target)).toEqual([...keys, "last", "in a transaction"]);
  });

  test("passes the message on unchanged", async () => {
    const client = await open();
    const { gate, target } = await gated(client);
    await client.channel.bindQueue(gate, "amq.topic", "order.*");
    await client.publish("amq.topic", "order.paid", "k", { messageId: "m", headers: { trace: 1 } });
    expect(await client.take(target)).toMatchObject({
      fields: { exchange: "amq.topic", routingKey: "order.paid" },
      properties: { messageId: "m", deliveryMode: 2, headers: { trace: 1, [KEY]: "k" } },
    });
  });

  test("compares keys as the other two kinds do, and takes null or empty for no key", async () => {
    const client = await open();
    const pairs = [
      ...KEY_PAIRS,
      ...ODD_KEYS.map(([name, key, same]) => [name, key, key, same] as const),
      ...[...EMPTY_KEYS, ["absent", undefined]].map(([name, key]) => [name, key, key, false] as const),
    ];
    const target = await client.queue(QUORUM);
    for (const [name, first, second, same] of pairs) {
      const gate = await addGate(client, target);
      expect([await client.send(gate, first), await client.send(gate, second)]).toEqual(["ack", "ack"]);
      expect(await client.drain(target), name).toHaveLength(same ? 1 : 2);
      // Deleting a queue's last gate forgets its keys.
      await client.channel.deleteQueue(gate);
    }
  });

  test("nacks every copy while the target is full, and stores the resend", async () => {
    const client = await open();
    const { gate, target } = await gated(client, {}, ONE_MESSAGE);
    expect(await client.send(gate, "stored")).toBe("ack");
    await fill(client, gate);
    expect(await tally(range(5).map(() => client.send(gate, "refused")))).toEqual({ nack: 5 });
    expect(await client.send(gate, "stored")).toBe("ack");
    expect(await consumeAll(client, target)).toEqual(["stored"]);
    await expect.poll(() => client.send(gate, "refused")).toBe("ack");
    expect(await consumeAll(client, target)).toEqual(["refused"]);
  });

  test("stores a resend once in each of two queues, of which one was full", async () => {
    const client = await open();
    const [roomy, full] = [await gated(client), await gated(client, {}, ONE_MESSAGE)];
    for (const { gate } of [roomy, full]) await client.channel.bindQueue(gate, "amq.fanout", "");
    await fill(client, full.gate);
    expect(await client.emit("amq.fanout", "k")).toBe("nack");
    expect(await consumeAll(client, full.target)).toEqual([]);
    await expect.poll(() => client.emit("amq.fanout", "k")).toBe("ack");
    expect([await consumeAll(client, roomy.target), await consumeAll(client, full.target)]).toEqual([["k"], ["k"]]);
  });

  test("keeps the newest maxKeys keys", async () => {
    const client = await open();
    const { gate, target } = await gated(client, { maxKeys: 10 });
    await Promise.all(range(100).map((key) => client.send(gate, key)));
    const { gate_keys } = await shown(client.vhost, gate);
    expect(gate_keys).toBe(10);
    await Promise.all(range(3000).map((key) => client.send(gate, String(key).repeat(50))));
    expect((await shown(client.vhost, gate)).memory).toBeLessThan(50_000);
    await Promise.all(range(100).map((key) => client.send(gate, key)));
    await client.channel.purgeQueue(target);
    for (const key of range(11)) await client.send(gate, 99 - key);
    expect(await client.drain(target)).toEqual(["89"]);
  });

  test("stores a copy after the window, which copies do not extend, and frees expired keys", async () => {
    const client = await open();
    const { gate, target } = await gated(client, { windowMs: 500 });
    const started = Date.now();
    await expect.poll(() => client.send(gate, "k").then(() => client.count(target))).toBe(2);
    expect(Date.now() - started).toBeGreaterThanOrEqual(500);
    await expect.poll(() => keyCount(client.vhost, gate)).toBe(0);
  });

  test("changes its settings under traffic, with no message lost or doubled and no key forgotten", async () => {
    const client = await open();
    const { gate, target } = await gated(client);
    const admin = await client.another();
    await admin.channel.bindQueue(gate, "amq.fanout", "");
    await client.emit("amq.fanout", "old");
    const sent = ["old"];
    let changing = true;
    const traffic = (async () => {
      while (changing) {
        const body = String(sent.length);
        expect(await client.emit("amq.fanout", sent.push(body) % 2 ? body : undefined, { body })).toBe("ack");
      }
    })();
    await admin.channel.bindQueue(await addGate(admin, target, { windowMs: 900_000 }), "amq.fanout", "");
    const before = sent.length;
    await expect.poll(() => sent.length).toBeGreaterThan(before + 4);
    await admin.channel.unbindQueue(gate, "amq.fanout", "");
    await admin.channel.deleteQueue(gate);
    changing = false;
    await traffic;
    expect(await client.emit("amq.fanout", "old")).toBe("ack");
    expect(await consumeAll(client, target)).toEqual(sent);
  });

  test("nacks while its target is missing, and has no keys for a target that is declared again", async () => {
    const client = await open();
    const { gate, target } = await gated(client);
    await client.send(gate, "k");
    await client.channel.deleteQueue(target);
    expect([await client.send(gate, "k"), await client.send(gate, "j")]).toEqual(["nack", "nack"]);
    expect(await shown(client.vhost, gate)).toMatchObject({ state: "down", gate_keys: 0 });

    for (let round = 0; round < 2; round++) {
      await client.queue(QUORUM, target);
      expect(await tally(["k", "k", "j"].map((key) => client.send(gate, key)))).toEqual({ ack: 3 });
      expect(await client.drain(target)).toEqual(["k", "j"]);
      await client.channel.deleteQueue(target);
    }
    await client.queue({}, target);
    expect(await client.send(gate, "k")).toBe("nack");
  });

  test("lets a channel that used it publish to a queue of another type under its name", async () => {
    const client = await open();
    const { gate } = await gated(client);
    await client.send(gate, "k");
    await client.channel.deleteQueue(gate);
    await client.queue({}, gate);
    expect(await client.send(gate, "k")).toBe("ack");
    expect(await client.drain(gate)).toEqual(["k"]);
  });

  test.for([
    ["at most once", {}],
    ["at least once", AT_LEAST_ONCE],
  ] as const)("filters what is dead-lettered to it %s", async ([, args]) => {
    const client = await open();
    const { gate, target } = await gated(client);
    const deadLetters = { "x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": gate };
    const source = await client.queue({ ...args, ...deadLetters });
    // More copies than at-least-once dead-lettering leaves unconfirmed.
    for (const key of [...range(50).map(() => "k"), "last"]) await client.send(source, key);
    await expect.poll(() => client.count(target)).toBeGreaterThanOrEqual(2);
    expect(await client.drain(target)).toEqual(["k", "last"]);
  });

  test("refuses through both gates of a target, so that a dead letter is stored after either is deleted", async () => {
    const client = await open();
    const witness = await client.queue({});
    const targets = [];
    for (const deleted of [0, 1]) {
      const target = await client.queue({ ...QUORUM, ...ONE_MESSAGE });
      const gates = [await client.queue(gateArguments(target), `${target}.a`)];
      gates.push(await client.queue(gateArguments(target), `${target}.b`));
      await fill(client, target);
      for (const queue of [...gates, witness]) await client.channel.bindQueue(queue, "amq.direct", target);
      const deadLetters = { "x-dead-letter-exchange": "amq.direct", "x-dead-letter-routing-key": target };
      await client.send(await client.queue({ ...AT_LEAST_ONCE, ...deadLetters, "x-message-ttl": 0 }), "k");
      await expect.poll(() => client.drain(witness)).toEqual(["k"]);
      // This is behind the dead letter, which has therefore been refused too.
      expect(await client.send(gates[0]!, "later")).toBe("nack");
      await client.channel.deleteQueue(gates[deleted]!);
      await client.channel.purgeQueue(target);
      targets.push(target);
    }
    for (const target of targets) await expect.poll(() => client.drain(target)).toEqual(["k"]);
  });

  test("passes a message that its target dead-letters back to it, unless that is an endless cycle", async () => {
    const client = await open();
    const { gate, target } = await gated(client, {}, { "x-dead-letter-exchange": "amq.fanout" });
    await client.channel.bindQueue(gate, "amq.fanout", "");
    await client.send(gate, "retried");
    client.channel.reject(await client.take(target), false);
    await expect.poll(() => client.drain(target)).toEqual(["retried"]);

    const witness = await client.queue({});
    await client.channel.bindQueue(witness, "amq.fanout", "");
    await client.send(gate, "expires", { expiration: 0 });
    await expect.poll(() => client.count(witness)).toBeGreaterThan(0);
    await sleep(200);
    expect(await consumeAll(client, target)).toEqual([]);
  });

  test("refuses consumers, and names the target", async () => {
    const client = await open();
    const { gate, target } = await gated(client);
    const refusal = { code: 406, message: expect.stringContaining(`consume from its target '${target}'`) };
    await expect((await client.open()).consume(gate, () => {})).rejects.toMatchObject(refusal);
    await expect((await client.open()).get(gate)).rejects.toMatchObject(refusal);
    expect(await client.channel.checkQueue(gate)).toMatchObject({ messageCount: 0, consumerCount: 0 });
  });

  test("refuses a bad declaration, and names the cause", async () => {
    const client = await open();
    await client.queue({}, "classic");
    await client.queue({ ...gateArguments("q"), "x-gate-max-keys": "100" }, "q.existing");
    const cases: [string, object, string, object?][] = [
      ["q.gate", { "x-gate-target": undefined }, "x-gate-target must name"],
      ["q.gate", { "x-gate-target": 1 }, "x-gate-target must name"],
      ["q.gate", { "x-gate-window-ms": undefined }, "x-gate-window-ms must be an integer"],
      ["q.gate", { "x-gate-window-ms": "1h" }, "x-gate-window-ms must be an integer"],
      ["q.gate", { "x-gate-max-keys": 0 }, "x-gate-max-keys must be an integer"],
      ["q.gate", { "x-gate-max-keys": 2 ** 53 }, "x-gate-max-keys must be an integer"],
      ["q.gate", { "x-max-length": 1 }, "invalid arg 'x-max-length'"],
      ["q.gate", QUORUM, "invalid arg 'x-gate-"],
      ["q.gate", {}, "must be durable", { autoDelete: true }],
      ["q.gate", {}, "must be durable", { exclusive: true }],
      ["q", {}, "its name must start with"],
      ["queue.gate", {}, "its name must start with"],
      ["classic.gate", { "x-gate-target": "classic" }, "not a quorum queue"],
      ["q.existing", { "x-gate-max-keys": "101" }, "inequivalent arg 'x-gate-max-keys'"],
    ];
    for (const [name, args, cause, options] of cases) {
      const declaring = (await client.open()).assertQueue(name, {
        ...options,
        arguments: { ...gateArguments("q"), ...args },
      });
      await expect(declaring).rejects.toMatchObject({ code: 406, message: expect.stringContaining(cause) });
    }
  });

  test("is declared, shown, published to and deleted through the management API", async () => {
    const { vhost, queue, drain } = await open();
    const { management } = broker;
    await queue(QUORUM, "q");
    await management.put(api`queues/${vhost}/q.gate`, { durable: true, arguments: gateArguments("q") });
    await management.put(api`policies/${vhost}/all`, { pattern: "", definition: { "max-length": 100 } });
    const properties = { headers: { [KEY]: "k" } };
    const message = { routing_key: "q.gate", properties, payload: "k", payload_encoding: "string" };
    for (let round = 0; round < 2; round++)
      await management.send("POST", api`exchanges/${vhost}/amq.default/publish`, message);
    expect(await drain("q")).toEqual(["k"]);

    const gate = { type: "oncemq-gate", state: "running", arguments: gateArguments("q"), messages: 0, gate_keys: 1 };
    expect(await shown(vhost, "q.gate")).toMatchObject(gate);
    // The second is what the UI asks for.
    for (const query of ["", "?lengths_age=60&lengths_incr=5&sort=name", "?disable_stats=true"])
      expect(await management.get(api`queues/${vhost}` + query)).toContainEqual(expect.objectContaining(gate));
    expect(await management.get(api`queues/${vhost}?disable_stats=true&enable_queue_totals=true`)).toHaveLength(1);
    await management.delete(api`queues/${vhost}/q.gate`);
    expect(await management.get(api`queues/${vhost}`)).toHaveLength(1);
  });

  test("survives an export and an import of definitions, which refuses a bad one", async () => {
    const [from, to] = [await open(), await open()];
    const { gate, target } = await gated(from);
    await from.channel.bindQueue(gate, "amq.fanout", "");
    const definitions = await broker.management.get<any>(api`definitions/${from.vhost}`);
    definitions.queues.sort((a: any, b: any) => b.name.length - a.name.length);
    await broker.management.send("POST", api`definitions/${to.vhost}`, definitions);
    expect(await tally([to.emit("amq.fanout", "k"), to.emit("amq.fanout", "k")])).toEqual({ ack: 2 });
    expect(await to.drain(target)).toEqual(["k"]);

    const queues = [{ name: "q.gate", durable: true, arguments: gateArguments("q", { maxKeys: -1 }) }];
    await expect(broker.management.send("POST", api`definitions/${to.vhost}`, { queues })).rejects.toThrow(
      "x-gate-max-keys",
    );
  });

  test("leaves the Prometheus endpoints working", async () => {
    const client = await open();
    const { gate } = await gated(client);
    await client.send(gate, "k");
    const address = `http://127.0.0.1:${broker.spec.nodes[0]!.prometheus}/metrics`;
    for (const path of ["", "/memory-breakdown", `/detailed?family=queue_metrics&vhost=${client.vhost}`])
      expect((await fetch(address + path)).status).toBe(200);
    expect(await (await fetch(`${address}/per-object`)).text()).toContain(`queue="${gate}"`);
  });
});
