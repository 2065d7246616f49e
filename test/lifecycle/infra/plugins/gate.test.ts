import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { api, Management } from "../../../../infra/clients/management.ts";
import { type Client, connect } from "../../../servers/infra/plugins/client.ts";
import { onEachSeries, range, tally } from "../../../servers/infra/plugins/conformance.ts";
import {
  consumeAll,
  fill,
  gated,
  ONE_MESSAGE,
  QUORUM,
  type Settings,
  store,
} from "../../../servers/infra/plugins/gate.ts";
import { CUT_OFF, evaluate, HEAL, rabbitmqctl, tool } from "../../../servers/infra/plugins/node.ts";
import { privateBroker, runningPid, signal, start, startAll, stop } from "../../../support/servers.ts";

const NODES = range(3);
const keysFrom = (prefix: string, count: number) => range(count).map((index) => `${prefix}-${index}`);
const sendAll = ({ send }: Client, gate: string, keys: string[]) => tally(keys.map((key) => send(gate, key)));

onEachSeries("a gate on three nodes", (series) => {
  let broker: Awaited<ReturnType<typeof privateBroker>>;
  beforeAll(async () => void (broker = await privateBroker({ nodes: 3, series })));
  afterAll(() => broker?.remove());

  const node = (index: number) => broker.servers[index]!;
  const through = (index: number) => connect(broker.amqpUrls()[index]!);
  const throughAll = () => Promise.all(NODES.map(through)) as Promise<[Client, Client, Client]>;
  /** The most publishes that a channel on the first node has not yet answered. */
  const unconfirmed = () =>
    evaluate(node(0), "lists:max([N || [{_, N}] <- rabbit_channel:info_local([messages_unconfirmed])])").then(Number);
  const shown = (index: number, name: string) =>
    new Management(broker.managementUrls[index]!).find<any>(api`queues/${"/"}/${name}`);
  const keyCounts = (gate: string, on = NODES) => Promise.all(on.map(async (i) => (await shown(i, gate))?.gate_keys));

  /** A gated queue whose leader is on the client's node, once every node knows it. */
  async function declare(client: Client, settings?: Settings, targetArguments?: object) {
    const names = await gated(client, settings, { "x-queue-leader-locator": "client-local", ...targetArguments });
    await expect.poll(() => keyCounts(names.gate)).toEqual([0, 0, 0]);
    return names;
  }

  function freeze(index: number) {
    const pid = runningPid(node(index).dir)!;
    const thaw = () => signal(pid, "SIGCONT");
    onTestFinished(thaw);
    signal(pid, "SIGSTOP");
    return thaw;
  }

  async function restart(index: number) {
    await start(node(index));
    await broker.whole();
  }

  /** What the management UI and Prometheus ask this node for. */
  async function expectMonitored(index: number, gate: string) {
    const management = new Management(broker.managementUrls[index]!);
    const { items } = await management.get<any>("queues?page=1&page_size=100&pagination=true");
    const listed = items.find(({ name }: any) => name === gate);
    expect(listed).toMatchObject({ type: "oncemq-gate", state: "running" });
    // The UI's list fails on a queue that has `members` and lacks `online`.
    expect(listed).not.toHaveProperty("members");
    for (const path of ["overview", "vhosts", api`queues/${"/"}/${gate}/bindings`]) await management.get(path);
    const metrics = await fetch(`http://127.0.0.1:${broker.spec.nodes[index]!.prometheus}/metrics/per-object`);
    expect(await metrics.text()).toContain(`queue="${gate}"`);
  }

  test("stores racing copies once and in order, and acks later copies through any node", async () => {
    const clients = await throughAll();
    const { gate, target } = await declare(clients[0]);
    const keys = keysFrom("k", 2000);
    const race = (order: (index: number) => string[]) =>
      Promise.all(clients.map((client, index) => sendAll(client, gate, order(index))));
    expect(await race(() => keys)).toEqual(NODES.map(() => ({ ack: 2000 })));
    expect(await consumeAll(clients[0], target)).toEqual(keys);

    const shuffled = fc.sample(fc.shuffledSubarray(keysFrom("j", 300), { minLength: 300 }), { seed: 1, numRuns: 3 });
    expect(await race((index) => [...shuffled[index]!, ...keys])).toEqual(NODES.map(() => ({ ack: 2300 })));
    for (const key of keysFrom("i", 100)) await race(() => [key]);
    const stored = await consumeAll(clients[0], target);
    expect(stored.sort()).toEqual([...keysFrom("i", 100), ...keysFrom("j", 300)].sort());
  });

  test("keeps the newest maxKeys keys on every node", async () => {
    const clients = await throughAll();
    const { gate, target } = await declare(clients[0], { maxKeys: 50 });
    await Promise.all(clients.map((client, index) => sendAll(client, gate, keysFrom(String(index), 500))));
    await expect.poll(() => keyCounts(gate)).toEqual([50, 50, 50]);
    await clients[0].channel.purgeQueue(target);
    for (const client of clients) await sendAll(client, gate, keysFrom("new", 40));
    expect(await consumeAll(clients[0], target)).toEqual(keysFrom("new", 40));
  });

  test("nacks racing copies while the target is full, and stores one resend", async () => {
    const clients = await throughAll();
    const { gate, target } = await declare(clients[0], {}, ONE_MESSAGE);
    for (const client of clients) await fill(client, gate);
    expect(await tally(clients.map(({ send }) => send(gate, "k")))).toEqual({ nack: 3 });
    expect(await consumeAll(clients[0], target)).toEqual([]);
    await Promise.all(clients.map((client) => store(client, gate, "k")));
    expect(await consumeAll(clients[0], target)).toEqual(["k"]);
  });

  test("stores a resend through another node once in each of two queues, of which one was full", async () => {
    const [first, second, third] = await throughAll();
    const [roomy, full] = [await declare(first), await declare(second, {}, ONE_MESSAGE)];
    for (const { channel } of [first, third])
      for (const { gate } of [roomy, full]) await channel.bindQueue(gate, "amq.direct", "");
    await fill(first, full.gate);
    expect(await first.emit("amq.direct", "k")).toBe("nack");
    expect(await consumeAll(first, full.target)).toEqual([]);
    await expect.poll(() => third.emit("amq.direct", "k")).toBe("ack");
    expect([await consumeAll(first, roomy.target), await consumeAll(first, full.target)]).toEqual([["k"], ["k"]]);
  });

  test("ends the window on every node", async () => {
    const [first, second] = await throughAll();
    const { gate, target } = await declare(first, { windowMs: 1000 });
    const started = Date.now();
    await first.send(gate, "k");
    await expect.poll(() => second.send(gate, "k").then(() => first.count(target))).toBe(2);
    expect(Date.now() - started).toBeGreaterThanOrEqual(1000);
    await expect.poll(() => keyCounts(gate)).toEqual([0, 0, 0]);
  });

  test("leaves the command-line tools working, and filters while a node is drained", async () => {
    const [first, second] = await throughAll();
    const { gate, target } = await declare(await through(2));
    await first.send(gate, "before");
    expect(await rabbitmqctl(node(0), "list_queues", "name", "type", "messages", "state")).toContain(target);
    await tool("rabbitmq-queues", node(2), "check_if_node_is_quorum_critical");
    await tool("rabbitmq-upgrade", node(2), "drain");
    for (const key of ["before", "drained"]) await store(second, gate, key);
    await tool("rabbitmq-upgrade", node(2), "revive");
    for (const key of ["before", "drained"]) await store(await through(2), gate, key);
    await tool("rabbitmq-queues", node(0), "rebalance", "all");
    expect(await consumeAll(first, target)).toEqual(["before", "drained"]);
  });

  test("keeps the plugin from being disabled", async () => {
    const client = await through(1);
    const { gate, target } = await declare(client);
    await expect(tool("rabbitmq-plugins", node(1), "disable", "oncemq_dedup")).rejects.toThrow("stays enabled");
    expect(readFileSync(join(node(1).dir, "enabled_plugins"), "utf8")).toContain("oncemq_dedup");
    expect(await evaluate(node(1), "rabbit_plugins:is_enabled(oncemq_dedup)")).toBe("true");
    expect(await sendAll(client, gate, ["k", "k"])).toEqual({ ack: 2 });
    expect(await client.drain(target)).toEqual(["k"]);
  });

  test("nacks what its server held when that crashes, and regains the keys", async () => {
    const client = await through(0);
    const { gate, target } = await declare(client);
    await client.send(gate, "stored");
    const server = `oncemq_dedup_gate_registry:server(rabbit_misc:r(<<"/">>, queue, <<"${target}">>))`;
    await evaluate(node(0), `sys:suspend(${server})`);
    const answer = client.send(gate, "held");
    await expect.poll(unconfirmed).toBe(1);
    await evaluate(node(0), `exit(${server}, kill)`);
    expect(await answer).toBe("nack");
    expect(await sendAll(client, gate, ["stored", "held"])).toEqual({ ack: 2 });
    expect(await client.drain(target)).toEqual(["stored", "held"]);
    await expect.poll(() => keyCounts(gate)).toEqual([2, 2, 2]);
  });

  test("stores each key once when the leader is killed under traffic, and gives that node the keys", async () => {
    const [first, second, third] = await throughAll();
    const { gate, target } = await declare(third);
    const [before, during] = [keysFrom("before", 5000), keysFrom("during", 5000)];
    await sendAll(third, gate, before);
    for (const client of [first, second]) await client.send(gate, undefined, { body: "filler" });
    const traffic = Promise.all([first, second].map((client) => sendAll(client, gate, [...during, ...before])));
    await expect.poll(async () => (await shown(0, gate)).gate_keys, { interval: 1 }).toBeGreaterThan(5000);
    await stop(node(2), "SIGKILL");
    expect(await traffic).toEqual([{ ack: 10_000 }, { ack: 10_000 }]);
    await expectMonitored(0, gate);

    await restart(2);
    await expect.poll(() => keyCounts(gate)).toEqual([10_000, 10_000, 10_000]);
    expect(await sendAll(await through(2), gate, [...before, ...during])).toEqual({ ack: 10_000 });
    expect(await consumeAll(first, target)).toEqual([...before, ...during]);
    await expectMonitored(2, gate);
  });

  test("goes on while a node is frozen, which then has the keys", async () => {
    const [first, second, third] = await throughAll();
    const { gate, target } = await declare(first);
    const thaw = freeze(2);
    // Were each to wait for the frozen node, these would outlast the test.
    const keys = keysFrom("k", 200);
    for (const key of keys) expect(await second.send(gate, key)).toBe("ack");
    thaw();
    await expect.poll(() => keyCounts(gate)).toEqual([200, 200, 200]);
    expect(await sendAll(third, gate, keys)).toEqual({ ack: 200 });
    expect(await consumeAll(first, target)).toEqual(keys);
  });

  test("blocks a channel while the target does not answer, and nacks what is outstanding when it is deleted", async () => {
    const [first, second] = await throughAll();
    const { gate, target } = await declare(first);
    await first.send(gate, "stored");
    const members = `[{element(1, amqqueue:get_pid(element(2,
      rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"${target}">>))))), N} || N <- [node() | nodes()]]`;
    // The deletion is ahead of the publishes in the queue's mailbox, so none of them is stored.
    await evaluate(
      node(0),
      `Members = ${members}, [sys:suspend(Member) || Member <- Members],
      spawn(ra, delete_cluster, [Members, 120000])`,
    );
    const answers = sendAll(first, gate, keysFrom("k", 3000));
    await expect.poll(unconfirmed).toBeGreaterThanOrEqual(1024);
    await expect.poll(() => evaluate(node(0), "rabbit_networking:connection_info_all([state])")).toContain("flow");
    expect(await unconfirmed()).toBeLessThan(1750);

    await evaluate(node(0), `[sys:resume(Member) || Member <- ${members}]`);
    expect(await answers).toEqual({ nack: 3000 });
    await second.channel.deleteQueue(target);
  });

  test("nacks on a node that is cut off, which keeps no key of a queue that was replaced meanwhile", async () => {
    const [first, second, third] = await throughAll();
    // A member on the node that is cut off would outlive the deletion, and confuse the new queue of that name.
    const oneMember = { ...QUORUM, "x-quorum-initial-group-size": 1 };
    const [kept, replaced] = [await declare(first), await declare(first, {}, oneMember)];
    for (const { gate } of [kept, replaced]) await third.send(gate, "old");
    // As the leader of the metadata store, the node takes its own copy for current.
    const lead = `Own = {rabbitmq_metadata, node()}, ra:transfer_leadership(Own, Own), timer:sleep(500),
      ra_leaderboard:lookup_leader(rabbitmq_metadata) =:= Own`;
    await expect.poll(() => evaluate(node(2), lead)).toBe("true");
    await evaluate(node(2), `application:set_env(oncemq_dedup, gate_confirm_timeout_ms, 2000), ${CUT_OFF}`);
    await first.channel.deleteQueue(replaced.target);
    await first.queue(oneMember, replaced.target);
    const cutOff = [third.send(kept.gate, "minority"), third.send(replaced.gate, "old")];
    for (const client of [first, second]) await store(client, kept.gate, "majority");
    expect(await Promise.all(cutOff)).toEqual(["nack", "nack"]);

    await evaluate(node(2), `application:unset_env(oncemq_dedup, gate_confirm_timeout_ms), ${HEAL}`);
    // At once, while the node may still take itself for the leader.
    await store(third, replaced.gate, "old");
    await expect.poll(() => keyCounts(kept.gate)).toEqual([2, 2, 2]);
    for (const key of ["old", "majority", "minority"]) await store(third, kept.gate, key);
    expect(await consumeAll(first, kept.target)).toEqual(["old", "majority", "minority"]);
    expect(await consumeAll(first, replaced.target)).toEqual(["old"]);
  });

  const seed = Number(process.env.ONCEMQ_TEST_SEED ?? 20261227);
  test(`loses nothing under random kills and pauses, and doubles only what was in doubt (seed ${seed})`, async () => {
    const { gate, target } = await declare(await through(0));
    const fault = fc.record({ victim: fc.nat(2), calmMs: fc.nat(500), downMs: fc.integer({ min: 500, max: 3000 }) });
    const kinds = fc.shuffledSubarray(["kill", "kill", "pause", "pause"], { minLength: 4 });
    const [[faults, order]] = fc.sample(fc.tuple(fc.array(fault, { minLength: 4, maxLength: 4 }), kinds), {
      seed,
      numRuns: 1,
      unbiased: true,
    }) as [[{ victim: number; calmMs: number; downMs: number }[], string[]]];

    const confirmed = new Set<string>();
    /** Keys with a publish that was not confirmed, or that was under way while a node did not answer. */
    const inDoubt = new Set<string>();
    let [running, pauses, paused, next] = [true, 0, false, 0];
    const clients = NODES.map((index): Promise<Client | undefined> => through(index));
    async function publishThrough(index: number, key: string) {
      const [wasPaused, pausesBefore, attempt] = [paused, pauses, clients[index]!];
      const answer = await attempt.then((client) => client?.send(gate, key)).catch(() => "closed");
      if (answer === "ack") confirmed.add(key);
      else if (answer !== "nack" && clients[index] === attempt) clients[index] = through(index).catch(() => undefined);
      if ((answer && answer !== "ack") || wasPaused || pauses !== pausesBefore) inDoubt.add(key);
      return answer === "ack";
    }
    async function publisher(first: number) {
      while (running) {
        const key = String(next++);
        // Two copies race, and each is resent through the next node until it is confirmed.
        const copies = [first, first + 1].map(async (index) => {
          while (!(await publishThrough(index++ % 3, key))) await sleep(20);
        });
        await Promise.all([...copies, sleep(20)]);
      }
    }
    const publishers = Promise.all(range(12).map(publisher));

    for (const [step, { victim, calmMs, downMs }] of faults.entries()) {
      const enough = confirmed.size + 200;
      await Promise.all([sleep(calmMs), expect.poll(() => confirmed.size).toBeGreaterThan(enough)]);
      if (order[step] === "kill") {
        await stop(node(victim), "SIGKILL");
        await sleep(downMs);
        await restart(victim);
      } else {
        [paused, pauses] = [true, pauses + 1];
        const thaw = freeze(victim);
        await sleep(downMs);
        thaw();
        // The others pass a silent node over until its next heartbeat.
        const answering = "erpc:multicall([node() | nodes()], fun() -> length(oncemq_dedup_peers:others()) end)";
        await expect.poll(() => evaluate(node(victim), answering)).toBe("[{ok, 2}, {ok, 2}, {ok, 2}]");
        paused = false;
      }
    }
    running = false;
    await publishers;

    const client = await through(0);
    const certain = [...confirmed].filter((key) => !inDoubt.has(key));
    const stored = await consumeAll(client, target);
    expect(new Set(stored)).toEqual(confirmed);
    expect(certain.length).toBeGreaterThan(400);
    expect(stored.filter((key) => !inDoubt.has(key)).sort()).toEqual(certain.sort());
    expect(await sendAll(client, gate, certain)).toEqual({ ack: certain.length });
    expect(await consumeAll(client, target)).toEqual([]);
  });

  test("loses no message when all nodes are killed, and filters again", async () => {
    const client = await through(0);
    const { gate, target } = await declare(client);
    await client.channel.bindQueue(gate, "amq.fanout", "");
    await sendAll(client, gate, keysFrom("before", 100));
    // RabbitMQ saves its list of quorum queue members about half a second after it changes.
    await evaluate(
      node(0),
      "erpc:multicall([node() | nodes()], fun() -> [dets:sync(Table) || Table <- dets:all()] end)",
    );
    await Promise.all(broker.servers.map((server) => stop(server, "SIGKILL")));
    await startAll(broker.servers);
    await broker.whole();
    const clients = await throughAll();
    for (const { emit } of clients) await expect.poll(() => emit("amq.fanout", "after")).toBe("ack");
    expect(await consumeAll(clients[0], target)).toEqual([...keysFrom("before", 100), "after"]);
  });

  test("outlives the node that declared it, when that is removed from the cluster", async () => {
    const { gate, target } = await declare(await through(2));
    await stop(node(2), "SIGKILL");
    const client = await through(0);
    await store(client, gate, "k");
    await rabbitmqctl(node(0), "forget_cluster_node", "rabbit3@localhost");
    expect(await sendAll(client, gate, ["k", "j"])).toEqual({ ack: 2 });
    expect(await client.drain(target)).toEqual(["k", "j"]);
  });

  test("lets the plugin be disabled once every gate is deleted", async () => {
    const { channel } = await through(0);
    for (const { name, type } of await broker.management.get<any[]>("queues"))
      if (type === "oncemq-gate") await channel.deleteQueue(name);
    expect(await tool("rabbitmq-plugins", node(0), "disable", "oncemq_dedup")).toContain("stopped 1 plugins");
    await expect(gated(await through(1))).rejects.toThrow("the oncemq_dedup plugin is missing");
  });
});
