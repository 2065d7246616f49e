import { Registry } from "prom-client";
import { expect, test } from "vitest";
import { layered, StoreError, unguarded } from "../../../../consumer-kit/index.ts";
import { relay } from "../support/proxy.ts";
import { gate, ids, openStack, withIds } from "../support/stack.ts";
import { service } from "./support/supervisor.ts";

const { line, depth } = await openStack();
const guard = unguarded();

test.each([0, 40])(
  "handlers that await %i ms and then block still take effect once, with two workers",
  async (delayMs) => {
    const q = await line();
    await q.send(...ids(30).map((messageId) => ({ messageId, body: { delayMs } })));
    const workers = [1, 2].map(() => service(q.env, { queue: q.name, guard: "redis", blocksMs: 100 }));
    const lines = () => workers.flatMap((worker) => worker.lines);
    await expect.poll(() => lines().filter((line) => line === "processed")).toHaveLength(30);
    expect(await q.effects()).toEqual(ids(30));
    expect(lines()).not.toContain("lease-lost");
  },
);

test.each(["at once", "after an await"])("timers run between handlers that block %s", async (when) => {
  const q = await line();
  await q.send(...withIds(...ids(8)));
  const kit = await q.kit();
  let [ticks, seen] = [0, new Set<number>()];
  const timer = setInterval(() => ticks++, 1);
  await kit.consume(q.name, { guard }, async () => {
    if (when === "after an await") await Promise.resolve();
    seen = seen.add(ticks);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 60);
  });
  await kit.settled(8).finally(() => clearInterval(timer));
  expect(seen.size).toBe(8);
});

test("a consumer that holds messages and finishes none says so, and says when it recovers", async () => {
  const q = await line();
  const metrics = new Registry();
  const kit = await q.kit({ metrics });
  const stalls: unknown[] = [];
  kit.on("stall", (event) => stalls.push(event));
  let down = true;
  await kit.consume(q.name, { guard, stallMs: 200 }, () => down && Promise.reject(new StoreError("bank", "no answer")));
  await q.send({}, {});
  await expect.poll(() => stalls).toEqual([{ queue: q.name, stalled: true, held: 2 }]);
  expect(await metrics.metrics()).toContain(`oncemq_stalled{queue="${q.name}"} 1`);
  expect(kit.seen.problems).toEqual([expect.stringContaining(`"${q.name}" is stalled: it holds 2 messages`)]);
  down = false;
  await expect.poll(() => stalls.at(-1)).toMatchObject({ stalled: false });
  await expect.poll(() => metrics.metrics()).toContain(`oncemq_stalled{queue="${q.name}"} 0`);
});

test("a decoder that never answers is charged like a handler that times out", async () => {
  const q = await line();
  const kit = await q.kit();
  await kit.consume(q.name, { guard, decode: () => gate().opened, timeoutMs: 50 }, () => {});
  await q.send({});
  expect(await kit.settled(1)).toEqual(["parked:timeout"]);
});

test("a copy of the context keeps its signal", async () => {
  const q = await line();
  const kit = await q.kit();
  let copy: any;
  await kit.consume(q.name, { guard: layered() }, (_, context) => (copy = { ...context }));
  await q.send({ messageId: "a" });
  await kit.settled(1);
  expect([copy.signal instanceof AbortSignal, typeof copy.tx.query]).toEqual([true, "function"]);
});

test("close() ends by its deadline while RabbitMQ and MySQL are silent, and loses nothing", async () => {
  const q = await line();
  const [amqp, mysql] = await Promise.all([relay(q.env.AMQP_URLS!), relay(q.env.MYSQL_URL!)]);
  const kit = await q.kit({ amqp: amqp.url, mysql: mysql.url });
  const [started, release] = [gate(), gate()];
  await kit.consume(q.name, { guard: layered() }, async (m, { tx }) => {
    started.open();
    await release.opened;
    await q.effect(tx, m.messageId);
  });
  await kit.publish(q.name, "go", {});
  await started.opened;
  amqp.toServer = mysql.toServer = () => "drop";
  release.open();
  const pending = kit.publish(q.name, "go", {}).catch((error) => error.code);

  // Timers fire in the order of their due times, however slow the machine is.
  const late = new Promise((resolve) => setTimeout(resolve, 1500, "late"));
  expect(await Promise.race([kit.close({ timeoutMs: 1000 }), late])).toBeUndefined();
  expect(await pending).toBe("closed");
  amqp.cut();
  await expect.poll(() => depth(q.name)).toBe(1);
});
