import { createPool } from "mysql2/promise";
import { expect, onTestFinished, test } from "vitest";
import { type Guard, inbox, lock, unguarded, uniqueColumn } from "../../../../consumer-kit/index.ts";
import { gate, ids, openStack, withIds } from "../support/stack.ts";

const { line, depth, rows } = await openStack();

test.each([
  ["the default limit", {}, {}, 22],
  ["a limit of 3", { arguments: { "x-delivery-limit": 3 } }, {}, 6],
  ["a limit of 3, and order", { arguments: { "x-delivery-limit": 3 } }, { orderBy: () => "all" }, 6],
])("clean restarts park no waiting message of a quorum queue with %s", async (_, queue, options, restarts) => {
  const q = await line({ type: "quorum", ...queue });
  await q.send(...withIds(...ids(50)));
  const kit = await q.kit();
  const start = (pause?: () => Promise<void>) =>
    kit.consume(q.name, { guard: inbox(), concurrency: 1, ...options }, async ({ messageId }, { tx }) => {
      await pause?.();
      await q.effect(tx, messageId);
    });

  for (let i = 0; i < restarts && (await q.effects()).length < 50; i++) {
    const [started, release] = [gate(), gate()];
    const consumer = await start(() => (started.open(), release.opened));
    await started.opened;
    const closed = consumer.close();
    release.open();
    await closed;
    expect(await depth(q.parked)).toBe(0);
  }
  await start();
  await expect.poll(() => q.effects()).toEqual(ids(50));
  expect(await depth(q.parked)).toBe(0);
  const inOrder = await rows("SELECT id FROM effects WHERE queue = ? ORDER BY n", [q.name]);
  if ("orderBy" in options) expect(inOrder.map(({ id }) => id)).toEqual(ids(50));
});

test("a handler that close() keeps cutting short is not taken for one that kills the process", async () => {
  const q = await line();
  await q.send({ messageId: "a" });
  for (let i = 0; i < 10; i++) {
    const kit = await q.kit();
    const started = gate();
    kit.on("outcome", started.open);
    await kit.consume(q.name, { guard: unguarded() }, () => (started.open(), gate().opened));
    await started.opened;
    await kit.close({ timeoutMs: 0 });
    expect(kit.labels()).toEqual([]);
  }
});

test.each(["a connection", "a lock"])("close() gives back the messages that wait for %s", async (what) => {
  const q = await line();
  const table = q.name.replace("-", "_");
  await rows(`CREATE TABLE ${table} (id VARCHAR(9) PRIMARY KEY, finished DATETIME)`);
  const pool = createPool({ uri: q.env.MYSQL_URL, connectionLimit: 1 });
  onTestFinished(() => pool.end());
  const waiting: Guard<any> =
    what === "a lock"
      ? lock({ entity: () => 1 })
      : uniqueColumn({ pool, table, column: "id", finishedColumn: "finished" });
  let entered = 0;
  const guard: Guard = {
    ...waiting,
    async open(host) {
      const run = await waiting.open(host);
      return (jobs, next) => (entered++, run(jobs, next));
    },
  };
  await q.send(...withIds(...ids(10)));
  const kit = await q.kit();
  const [started, release] = [gate(), gate()];
  await kit.consume(q.name, { guard }, () => (started.open(), release.opened));
  await Promise.all([started.opened, expect.poll(() => entered).toBe(10)]);
  const closed = kit.close();
  release.open();
  await closed;
  expect(kit.labels()).toEqual(["processed"]);
  expect(await depth(q.name)).toBe(9);
  expect(await rows(`SELECT id FROM ${table} WHERE finished IS NULL`)).toEqual([]);
});
