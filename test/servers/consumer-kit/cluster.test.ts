import { afterAll, expect, test, vi } from "vitest";
import { inbox } from "../../../consumer-kit/index.ts";
import { api, Management } from "../../../infra/clients/management.ts";
import { compile, defineTopology } from "../../../topology/index.ts";
import { declare } from "../../support/declare.ts";
import { privateBroker, start, stop } from "../../support/servers.ts";
import { ids, openStack } from "./support/stack.ts";

const broker = await privateBroker({ nodes: 3 });
afterAll(broker.remove);
const { line, use, vhost, depth } = await openStack({ broker });
const urls = broker.amqpUrls(vhost);
const lastNode = broker.servers[2]!;

test("while a dedup queue's node is down, a publish is refused and never a duplicate, and consumers wait", async () => {
  const topology = defineTopology({
    vhost,
    exchanges: { orders: { type: "fanout" } },
    queues: { payments: { dedupe: true, bind: { orders: "" } } },
  });
  // A classic queue lives on the node that declares it.
  await declare(new Management(broker.managementUrls[2]!), compile(topology));
  expect(await broker.management.get(api`queues/${vhost}/payments`)).toMatchObject({ node: "rabbit3@localhost" });
  const kit = await use(topology, undefined, broker.spec.administrator).kit({
    amqp: urls[0],
    publisher: { timeoutMs: 90_000 },
  });
  const publish = (messageId: string) => kit.publish("orders", "", {}, { messageId });
  expect([(await publish("before")).status, (await publish("before")).status]).toEqual(["stored", "duplicate"]);

  await stop(lastNode, "SIGKILL");
  const consuming = kit.consume("payments", { guard: inbox() }, () => {});
  const refusal = await publish("during").catch((error) => error);
  const readyMeanwhile = kit.ready;
  await start(lastNode);
  await Promise.all([broker.whole(), consuming]);
  expect([refusal.name, refusal.code, readyMeanwhile]).toEqual(["PublishError", "refused", false]);

  await expect.poll(() => kit.ready).toBe(true);
  expect((await publish("during")).status).toBe("stored");
  expect(await kit.settled(2)).toEqual(["processed", "processed"]);
  expect(kit.seen.outcomes.map(({ key }) => key).sort()).toEqual(["before", "during"]);
});

test("when its node is killed under load, the kit moves to another, and each message takes effect once", async () => {
  const q = await line({ type: "quorum" });
  // The kit starts at a random node.
  const random = vi.spyOn(Math, "random").mockReturnValue(0.99);
  const kit = await q.kit({ publisher: { timeoutMs: 120_000, window: 5 } });
  let handled = 0;
  let killed: Promise<void> | undefined;
  await kit.consume(q.name, { guard: inbox(), prefetch: 10 }, async ({ messageId }, { tx }) => {
    await q.effect(tx, messageId);
    if (++handled === 10) await (killed = stop(lastNode, "SIGKILL"));
  });
  random.mockRestore();

  const results = await Promise.all(ids(300).map((messageId) => kit.publish(q.name, "go", {}, { messageId })));
  expect(results.filter(({ status }) => status !== "stored")).toEqual([]);
  await expect.poll(q.effects).toEqual(ids(300));
  await killed;
  await expect.poll(kit.labels).toContain("duplicate:inbox");
  for (const side of ["publisher", "consumer"]) {
    expect(kit.seen.problems.join()).toContain(`The ${side}'s connection to RabbitMQ was lost`);
  }
  expect([kit.ready, await q.effects(), await depth(q.parked)]).toEqual([true, ids(300), 0]);
});
