import { readFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { privateBroker, runningPid, signal, start, startAll, stop, uniqueName } from "../../../support/servers.ts";
import { type Client, connect, DEDUP } from "./client.ts";
import { hasCommunity, onEachSeries, range, type Series, SKIPPED, tally } from "./conformance.ts";
import { consumeAll, gateArguments, QUORUM } from "./gate.ts";
import { cached, CUT_OFF, HEAL, IMPATIENT_KHEPRI, rabbitmqctl } from "./node.ts";

/** One node owns the keys of an exchange. With this many, each node owns some. */
const EXCHANGES = range(20).map((index) => `filter-${index}`);
const QUEUES = range(3).map((node) => `queue-on-${node}`);
const ALL = EXCHANGES.length;
const [TARGET, GATE] = ["gated", "gated.gate"];

function cluster(options: Parameters<typeof privateBroker>[0]) {
  let broker: Awaited<ReturnType<typeof privateBroker>>;
  beforeAll(async () => {
    broker = await privateBroker({ ...options, nodes: 3 });
  });
  afterAll(() => broker?.remove());
  const through = (node: number) => connect(broker.amqpUrls()[node]!);
  return {
    through,
    throughAll: () => Promise.all(range(3).map(through)),
    node: (index: number) => broker.servers[index]!,
    nodes: () => broker.servers,
    whole: () => broker.whole(),
  };
}

/** The exchanges all feed a queue on the first node. */
async function declare({ channel, queue }: Client) {
  await queue({ "x-queue-leader-locator": "client-local" }, "sink");
  for (const name of EXCHANGES) {
    await channel.assertExchange(name, DEDUP, { arguments: { "x-cache-size": 1000 } });
    await channel.bindQueue("sink", name, "");
  }
}

async function declareEverything(clients: Client[]) {
  await declare(clients[0]!);
  const args = { [DEDUP]: true, "x-queue-leader-locator": "client-local" };
  await Promise.all(clients.map(({ queue }, node) => queue(args, QUEUES[node])));
  await bound(clients);
}

/** Khepri answers a declaration before every node has applied it. */
async function bound(clients: Client[]) {
  for (const client of clients) await expect.poll(() => emitAll(client, undefined)).toEqual({ ack: ALL });
}

const emitAll = ({ emit }: Client, key?: string) => tally(EXCHANGES.map((name) => emit(name, key)));

/** Sends a new key through all these nodes at once. */
function race(clients: Client[]) {
  const key = uniqueName();
  return tally(clients.flatMap(({ emit }) => EXCHANGES.map((name) => emit(name, key))));
}

async function expectFiltering(clients: Client[]) {
  expect(await race(clients)).toEqual({ ack: ALL, return: 2 * ALL });
  const key = uniqueName();
  for (const name of QUEUES)
    expect(await tally(clients.map(({ send }) => send(name, key)))).toEqual({ ack: 1, nack: 2 });
}

/** Sends each key to the gate through all these nodes at once, and gives what was stored. */
async function passGate(clients: Client[], ...keys: string[]) {
  for (const key of keys)
    await Promise.all(clients.map(({ emit }) => expect.poll(() => emit("amq.fanout", key)).toBe("ack")));
  return consumeAll(clients[0]!, TARGET);
}

/** Copies may pass while the nodes find out who is there, but no round may lose its key. */
async function expectFilteringSoon(clients: Client[]) {
  const routed: number[] = [];
  await expect.poll(async () => routed[routed.push((await race(clients)).ack ?? 0) - 1]).toBe(ALL);
  expect(Math.min(...routed)).toBe(ALL);
}

onEachSeries("three nodes with the bundled plugin on khepri", (series) => bundledCluster("khepri", series));
describe("three nodes with the bundled plugin on mnesia", () => bundledCluster("mnesia", "4.2"));

function bundledCluster(store: "khepri" | "mnesia", series: Series) {
  const { through, throughAll, node, nodes, whole } = cluster({ store, series });
  const on = (only: typeof store) => test.runIf(store === only);

  async function expectQueuedKeysHeld({ send }: Client) {
    expect(await tally(QUEUES.map((name) => send(name, "queued")))).toEqual({ nack: 3 });
  }

  test("route a key once, whichever node receives it", async () => {
    const clients = await throughAll();
    await declareEverything(clients);
    for (let round = 0; round < 10; round++) await expectFiltering(clients);
    expect(await clients[0]!.count("sink")).toBeGreaterThanOrEqual(13 * ALL);
    expect(await tally(QUEUES.map((name) => clients[0]!.send(name, "queued")))).toEqual({ ack: 3 });
    // Through the node that the later tests kill and cut off.
    await clients[2]!.queue(QUORUM, TARGET);
    await clients[2]!.queue(gateArguments(TARGET), GATE);
    await clients[2]!.channel.bindQueue(GATE, "amq.fanout", "");
    expect(await passGate(clients, "first")).toEqual(["first"]);
  });

  test("keep the newest x-cache-size keys of the whole cluster", async () => {
    const clients = await throughAll();
    const name = await clients[0]!.exchange({ "x-cache-size": 10 });
    for (const { emit } of clients) await expect.poll(() => emit(name, undefined).catch(() => "")).toBe("ack");
    for (const key of range(30)) expect(await clients[key % 3]!.emit(name, key)).toBe("ack");
    expect(await tally(range(10).map((key) => clients[key % 3]!.emit(name, 20 + key)))).toEqual({ return: 10 });
    expect(await clients[0]!.emit(name, 19)).toBe("ack");
  });

  test("go on when a node is killed, forget what it received, and lose no keys when it returns", async () => {
    const [first, second, third] = (await throughAll()) as [Client, Client, Client];
    expect(await emitAll(third, "in doubt")).toEqual({ ack: ALL });
    await stop(node(2), "SIGKILL");
    // Its publisher cannot know whether the message was stored, and sends it again.
    expect(await emitAll(first, "in doubt")).toEqual({ ack: ALL });
    await expectFilteringSoon([first, second]);
    expect(await emitAll(second, "meanwhile")).toEqual({ ack: ALL });
    expect(await passGate([first, second], "first", "meanwhile")).toEqual(["meanwhile"]);

    await start(node(2));
    await whole();
    expect(await emitAll(await through(2), "meanwhile")).toEqual({ return: ALL });
    await expectQueuedKeysHeld(first);
  });

  test("filter through a rolling restart", async () => {
    for (const index of range(3)) {
      await stop(node(index));
      // The first node has the queue that the exchanges feed.
      if (index > 0) await expectFilteringSoon([await through(0), await through(3 - index)]);
      await start(node(index));
      await whole();
      await expectFiltering(await throughAll());
    }
    await expectQueuedKeysHeld(await through(0));
    expect(await passGate(await throughAll(), "first", "meanwhile", "restarted")).toEqual(["restarted"]);
  });

  test.for([
    ["a full restart", "SIGTERM"],
    ["a kill of all three", "SIGKILL"],
  ] as const)("filter after %s", async ([, how]) => {
    // On Khepri each queue records that it has stopped, and would wait 30 s for a majority that is already gone.
    if (store === "khepri" && how === "SIGTERM") await rabbitmqctl(node(0), "eval", IMPATIENT_KHEPRI);
    await Promise.all(nodes().map((server) => stop(server, how)));
    await startAll(nodes());
    await whole();
    const clients = await throughAll();
    await expectFiltering(clients);
    await expectQueuedKeysHeld(clients[1]!);
    expect(await passGate(clients, how)).toEqual([how]);
  });

  test("go on while a node is frozen, and route every first copy", async ({ onTestFinished }) => {
    const [first, second] = [await through(0), await through(1)];
    expect(await cached(node(2))).not.toEqual([]);
    expect(await emitAll(await through(2), "unanswered")).toEqual({ ack: ALL });
    await first.channel.purgeQueue("sink");
    const pid = runningPid(node(2).dir)!;
    onTestFinished(() => signal(pid, "SIGCONT"));
    signal(pid, "SIGSTOP");
    await expect.poll(() => readFileSync(`/proc/${pid}/status`, "utf8")).toContain("(stopped)");
    // Sent again at once, before any heartbeat has been missed.
    expect(await emitAll(first, "unanswered")).toEqual({ ack: ALL });
    // Were each to wait for the frozen node, these would outlast the test.
    expect(await tally(range(1000).map((key) => first.emit(EXCHANGES[key % ALL]!, key)))).toEqual({ ack: 1000 });
    expect(await first.count("sink")).toBe(1000 + ALL);
    await expectFilteringSoon([first, second]);

    signal(pid, "SIGCONT");
    await expectFilteringSoon([first, second, await through(2)]);
  });

  on("khepri")("take no keys from a node that was cut off while the exchanges were replaced", async () => {
    const [first, second, third] = (await throughAll()) as [Client, Client, Client];
    const local = await third.exchange();
    await expect.poll(() => emitAll(first, "old")).toEqual({ return: ALL });
    await rabbitmqctl(node(2), "eval", `${CUT_OFF}.`);
    expect([await third.emit(local, "alone"), await third.emit(local, "alone")]).toEqual(["ack", "return"]);

    for (const name of EXCHANGES) await first.channel.deleteExchange(name);
    await declare(first);
    // Khepri applies changes in order, so a node that has this one has caught up.
    const marker = await first.exchange();
    await rabbitmqctl(node(2), "eval", `${HEAL}.`);
    const seesMarker = async () => (await third.open()).checkExchange(marker).then(Boolean, () => false);
    await expect.poll(seesMarker, { interval: 250 }).toBe(true);
    await bound([first, second, third]);
    expect(await emitAll(third, "old")).toEqual({ ack: ALL });
    await expectFilteringSoon([first, second, third]);
  });

  on("mnesia")("go on while RabbitMQ pauses a node that is cut off, and take it back", async () => {
    const [first, second] = [await through(0), await through(1)];
    await rabbitmqctl(node(2), "eval", `${CUT_OFF}.`);
    await expectFilteringSoon([first, second]);
    await expect.poll(() => rabbitmqctl(node(2), "eval", "whereis(rabbit_sup).")).toBe("undefined");

    await rabbitmqctl(node(2), "eval", `${HEAL}.`);
    await start(node(2));
    await whole();
    await expectFilteringSoon(await throughAll());
    await expectQueuedKeysHeld(first);
    expect(await passGate(await throughAll(), "SIGKILL", "healed")).toEqual(["healed"]);
  });
}

describe("three nodes with the community plugin on mnesia", () => {
  if (!hasCommunity) return void test.skip(SKIPPED);
  const { throughAll } = cluster({ plugin: "community" });

  test("route a key once, whichever node receives it", async () => {
    const clients = await throughAll();
    await declareEverything(clients);
    await expectFiltering(clients);
  });
});
