import { dirname } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { rabbitmqServers } from "../../../../infra/targets/local/rabbitmq.ts";
import { BROKER_VERSION, installTools } from "../../../../infra/supervisor/tools.ts";
import { api } from "../../../../infra/clients/management.ts";
import { choosePlugin } from "../../../../infra/plugins/choose.ts";
import { privateBroker, start, startAll, stop } from "../../../support/servers.ts";
import { connect, DEDUP, newVhost } from "./client.ts";
import { hasCommunity, ODD_KEYS, onEachSeries, range, SKIPPED, tally } from "./conformance.ts";
import { cached, rabbitmqctl } from "./node.ts";

/** Past the size at which RabbitMQ moves a body to the store that all queues share. */
const LARGE = "x".repeat(10_000);

onEachSeries("one node with the bundled plugin", (series) => {
  let broker: Awaited<ReturnType<typeof privateBroker>>;
  beforeAll(async () => {
    broker = await privateBroker({ series });
  });
  afterAll(() => broker?.remove());

  const server = () => broker.servers[0]!;
  const reconnect = (vhost: string) => connect(broker.amqpUrls(vhost)[0]!);

  test.for([
    ["a clean stop", () => stop(server())],
    ["a kill", () => stop(server(), "SIGKILL")],
  ] as const)("holds, after %s, the keys of the messages that survived and no others", async ([, halt]) => {
    const vhost = await newVhost(broker);
    const before = await reconnect(vhost);
    const cases = [];
    for (const args of [{}, { "x-max-priority": 3 }]) {
      for (const body of ["small", LARGE]) cases.push({ name: await before.queue({ [DEDUP]: true, ...args }), body });
    }
    // Half are transient, and there are more than RabbitMQ loads at once.
    const fill = ({ send }: typeof before, name: string, persistent: boolean) =>
      tally(range(1100).map((key) => send(name, `${persistent}-${key}`, { persistent })));
    for (const { name, body } of cases) {
      await before.send(name, "unacked", { body, priority: 1 });
      await before.take(name);
      await Promise.all([fill(before, name, true), fill(before, name, false)]);
      await before.send(name, "transient", { body, persistent: false });
      await before.send(name, "ready", { body, priority: 2 });
    }
    const longQueue = await before.queue(undefined, "q".repeat(255));
    const longExchange = await before.exchange({ "x-cache-persistence": "disk" }, "x".repeat(255));
    await before.send(longQueue, "k");
    await before.emit(longExchange, "k");
    const oddQueue = await before.queue({ [DEDUP]: { malformed: [1] } });
    for (const [, key] of ODD_KEYS) await before.send(oddQueue, key);
    await expect((await reconnect(vhost)).exchange({ "x-cache-size": "10k" })).rejects.toMatchObject({ code: 406 });

    await halt();
    await start(server());

    const after = await reconnect(vhost);
    for (const { name } of cases) {
      expect(await after.count(name)).toBe(1102);
      expect([await after.send(name, "unacked"), await after.send(name, "ready")]).toEqual(["nack", "nack"]);
      expect(await fill(after, name, true)).toEqual({ nack: 1100 });
      expect(await after.send(name, "transient")).toBe("ack");
      expect(await fill(after, name, false)).toEqual({ ack: 1100 });

      let received = 0;
      const { consumerTag } = await after.channel.consume(name, () => received++);
      await expect.poll(() => received).toBe(2203);
      await after.channel.cancel(consumerTag);
      after.channel.ackAll();
      expect([await after.send(name, "unacked"), await after.send(name, "ready")]).toEqual(["ack", "ack"]);
      expect(await fill(after, name, true)).toEqual({ ack: 1100 });
    }
    expect(await after.send(longQueue, "k")).toBe("nack");
    for (const [, key, recognised] of ODD_KEYS)
      expect(await after.send(oddQueue, key)).toBe(recognised ? "nack" : "ack");
    expect([await after.emit(longExchange, "k"), await after.emit(longExchange, "k")]).toEqual(["ack", "return"]);
    await broker.management.delete(api`vhosts/${vhost}`);
  });

  test("rebuilds a queue's keys when its process crashes, counting copies from before deduplication", async () => {
    const vhost = await newVhost(broker);
    const { queue, send } = await reconnect(vhost);
    const name = await queue({}, "crashing");
    await Promise.all([send(name, "k"), send(name, "k")]);
    await broker.management.put(api`policies/${vhost}/on`, { pattern: name, definition: { [DEDUP]: true } });
    await send(name, "transient", { persistent: false });
    const kill = `{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"${vhost}">>, queue, <<"${name}">>)),
      rabbit_amqqueue:kill_queue(node(), amqqueue:get_name(Q)).`;
    await rabbitmqctl(server(), "eval", kill);

    const after = await reconnect(vhost);
    expect(await after.count(name)).toBe(2);
    after.channel.ack(await after.take(name));
    expect(await after.send(name, "k")).toBe("nack");
    after.channel.ack(await after.take(name));
    expect([await after.send(name, "k"), await after.send(name, "transient")]).toEqual(["ack", "ack"]);
  });

  test("works after the broker restarts inside its virtual machine", async () => {
    const vhost = await newVhost(broker);
    const before = await reconnect(vhost);
    const [queue, exchange] = [await before.queue(), await before.exchange()];
    await before.send(queue, "k");
    await rabbitmqctl(server(), "eval", "rabbit:stop(), rabbit:start().");
    await broker.whole();

    const { send, emit } = await reconnect(vhost);
    expect([await send(queue, "k"), await send(queue, "j")]).toEqual(["nack", "ack"]);
    expect([await emit(exchange, "k"), await emit(exchange, "k")]).toEqual(["ack", "return"]);
  });

  test("frees the keys that are evicted or expired, and the cache of a deleted exchange", async () => {
    const { exchange, emit, channel } = await reconnect(await newVhost(broker));
    const names = [await exchange({ "x-cache-size": 7 }), await exchange({ "x-cache-ttl": 100 }), await exchange()];
    await Promise.all(names.flatMap((name) => range(100).map((key) => emit(name, key))));
    await channel.deleteExchange(names[2]!);
    // Earlier tests have left caches of one key.
    await expect.poll(async () => (await cached(server())).filter((size) => size !== 1).sort()).toEqual([0, 7]);
  });
});

describe("one node with the community plugin", () => {
  if (!hasCommunity) return void test.skip(SKIPPED);

  test("forgets a queue's keys at a restart, and its data then runs under the bundled plugin", async ({
    onTestFinished,
  }) => {
    const community = await privateBroker({ plugin: "community" });
    onTestFinished(community.remove);
    const server = community.servers[0]!;
    const open = () => connect(community.amqpUrls()[0]!);
    const first = await open();
    const [queue, exchange] = [await first.queue(), await first.exchange()];
    await first.send(queue, "k");
    await stop(server);
    await start(server);
    expect(await (await open()).send(queue, "k")).toBe("ack");

    const plugin = choosePlugin({ plugin: "bundled", store: "mnesia", brokerVersion: BROKER_VERSION, nodes: 1 });
    await startAll(await rabbitmqServers(dirname(server.dir), { ...community.spec, plugin }, await installTools()));
    const { send, emit, drain } = await open();
    expect(await send(queue, "k")).toBe("nack");
    expect(await drain(queue)).toEqual(["k", "k"]);
    expect([await emit(exchange, "k"), await emit(exchange, "k")]).toEqual(["ack", "return"]);
  });
});
