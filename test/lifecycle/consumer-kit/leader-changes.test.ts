/** A quorum queue's leader is replaced while it still takes commands, which it then never answers. */
import { afterAll, expect, onTestFinished, test } from "vitest";
import { inbox, unguarded } from "../../../consumer-kit/index.ts";
import { depths } from "../../../infra/clients/depths.ts";
import { api } from "../../../infra/clients/management.ts";
import { cutOff } from "../../../operations/drill/faults/outages.ts";
import { gate, ids, openStack, withIds } from "../../servers/consumer-kit/support/stack.ts";
import { privateBroker, runningPid, signal } from "../../support/servers.ts";

const broker = await privateBroker({ nodes: 3 });
afterAll(broker.remove);
const { line, vhost, depth, rows } = await openStack({ broker });
const urls = broker.amqpUrls(vhost);
/** The other nodes can take a minute to notice that the leader is silent. */
const patience = { interval: 500, timeout: 120_000 };

async function leaderOf(queue: string) {
  const { node } = await broker.management.get<{ node: string }>(api`queues/${vhost}/${queue}?disable_stats=true`);
  return broker.servers.findIndex(({ env }) => env.RABBITMQ_NODENAME === node);
}

test.each([
  { left: "a backlog in an ordered queue", count: 300, ordered: true },
  { left: "no ready message", count: 45, ordered: false },
])("a queue is emptied after acks went to a leader that was cut off, and left $left", async ({ count, ordered }) => {
  const q = await line({ type: "quorum", ordered });
  const leader = await leaderOf(q.name);
  const kit = await q.kit({ amqp: urls[leader] });
  const [cut, messages] = [gate(), ids(count)];
  const options = { guard: inbox(), prefetch: 50, concurrency: 1, orderBy: ordered ? () => "all" : undefined };
  let started = false;
  // One at a time, so that each ack is a command. Past 32 unanswered commands, the channel holds back all further acks.
  await kit.consume(q.name, options, async ({ messageId }, { tx }) => {
    started = true;
    await cut.opened;
    await q.effect(tx, messageId);
  });
  await q.send(...withIds(...messages));
  const total = async () => (await depths(broker.management, vhost)).get(q.name)?.total;
  await expect.poll(async () => [started, await total()], patience).toEqual([true, count]);

  const { over } = await cutOff(broker.servers[leader]!, broker.servers, 10_000);
  cut.open();
  await over;
  await broker.whole();

  await expect.poll(total, patience).toBe(0);
  expect(await q.effects()).toEqual(messages);
  const applied = await rows("SELECT id FROM effects WHERE queue = ? ORDER BY n", [q.name]);
  if (ordered) expect(applied.map(({ id }) => id)).toEqual(messages);
  if (ordered) expect(kit.seen.problems.join()).toContain("the queue has messages, but delivers none");
  expect([kit.ready, await depth(q.parked)]).toEqual([true, 0]);
});

test("a consumer that subscribes while the leader is frozen gets its messages from the next leader", async () => {
  const q = await line({ type: "quorum", ordered: true });
  const leader = await leaderOf(q.name);
  const kit = await q.kit({ amqp: urls[(leader + 1) % urls.length] });
  await q.send(...withIds(...ids(20)));
  const pid = runningPid(broker.servers[leader]!.dir)!;
  const thaw = () => void signal(pid, "SIGCONT");
  onTestFinished(thaw);

  signal(pid, "SIGSTOP");
  await kit.consume(q.name, { guard: inbox(), orderBy: () => "all" }, (m, { tx }) => q.effect(tx, m.messageId));
  await expect.poll(q.effects, patience).toEqual(ids(20));
  expect(kit.seen.problems.join()).toContain("the broker did not answer in 5000 ms");

  // The channels that it gave up must not become the queue's single active consumer.
  thaw();
  await broker.whole();
  await q.send(...withIds(...ids(20, "n")));
  await expect.poll(q.effects, patience).toEqual([...ids(20), ...ids(20, "n")]);
});

test("`orderBy` keeps order on a queue that is not ordered, when the subscribe waits for a majority", async () => {
  const [q, other] = [await line({ type: "quorum" }), await line({ type: "quorum" })];
  const leader = await leaderOf(q.name);
  const [kit, witness] = [await q.kit({ amqp: urls[leader] }), await other.kit({ amqp: urls[leader] })];
  await q.send(...withIds(...ids(300)));
  const pids = broker.servers.filter((_, index) => index !== leader).map(({ dir }) => runningPid(dir)!);
  const thaw = () => pids.forEach((pid) => signal(pid, "SIGCONT"));
  onTestFinished(thaw);

  for (const pid of pids) signal(pid, "SIGSTOP");
  const handled: unknown[] = [];
  const consuming = kit.consume(q.name, { guard: unguarded(), orderBy: () => "all" }, (m) => handled.push(m.messageId));
  // By then, a consumer that keeps no order has given up two channels.
  await witness.consume(other.name, { guard: unguarded() }, () => {});
  await expect.poll(() => witness.seen.problems.join(), patience).toContain("did not answer in 10000 ms");
  thaw();
  await consuming;

  await expect.poll(() => handled.length, patience).toBeGreaterThanOrEqual(300);
  expect(handled).toEqual(ids(300));
});
