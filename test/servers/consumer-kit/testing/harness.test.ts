import { describe, expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { cache, inbox, type Kit, PermanentError, schemaSql, unguarded } from "../../../../consumer-kit/index.ts";
import { testKit } from "../../../../consumer-kit/testing/index.ts";
import { BASIC_ACK, onFirst, relay } from "../support/proxy.ts";
import { label, openStack } from "../support/stack.ts";

const { line, take, depth, rows } = await openStack();
type Line = Awaited<ReturnType<typeof line>>;

interface Subject {
  /** Runs the service's start-up code. The real broker's subject runs it again after a crash. */
  start(service: (kit: Kit) => Promise<unknown>): Promise<void>;
  /** `outcomes` is how many the real broker's subject waits for. */
  deliver(body: unknown, messageId: string, outcomes: number, crash?: boolean): Promise<string[]>;
  parked(): Promise<object[]>;
  published(to: Line): Promise<unknown[]>;
}

async function inMemory(q: Line): Promise<Subject> {
  const { kit, deliver, parked, published } = await testKit({
    env: { MYSQL_URL: q.env.MYSQL_URL },
    topology: q.topology,
  });
  onTestFinished(() => kit.close());
  return {
    start: async (service) => void (await service(kit)),
    deliver: async (body, messageId, _, crashBeforeAck) =>
      (await deliver(q.name, body, { messageId, exchange: q.name, routingKey: "go", crashBeforeAck })).map(label),
    parked: async () =>
      parked.map(({ messageId, routingKey, reason, error, attempts }) => ({
        messageId,
        routingKey,
        reason,
        error,
        attempts,
      })),
    published: async (to) => published.filter(({ exchange }) => exchange === to.name).map(({ body }) => body),
  };
}

async function onRabbitMq(q: Line): Promise<Subject> {
  const wire = await relay(q.env.AMQP_URLS!);
  const labels: string[] = [];
  const open = async (amqp: string) => (await q.kit({ amqp })).on("outcome", (event) => labels.push(label(event)));
  const all = async (queue: string) => take(queue, await depth(queue));
  const kit = await open(wire.url);
  let restart: (kit: Kit) => Promise<unknown>;
  return {
    start: async (service) => void (await (restart = service)(kit)),
    async deliver(body, messageId, outcomes, crash) {
      const cut = onFirst(BASIC_ACK, "cut");
      if (crash) [wire.toServer, wire.refusing] = [cut, true];
      await q.send({ body, messageId });
      if (crash) {
        await expect.poll(() => cut.fired).toBe(true);
        await restart(await open(q.env.AMQP_URLS!));
      }
      await expect.poll(() => labels.length).toBe(outcomes);
      return labels.splice(0);
    },
    parked: async () =>
      (await all(q.parked)).map(({ properties: { messageId, headers } }) => ({
        messageId,
        routingKey: headers!["x-oncemq-routing-key"],
        reason: headers!["x-oncemq-reason"],
        error: headers!["x-oncemq-error"],
        attempts: headers!["x-oncemq-attempts"],
      })),
    published: async (to) => (await all(to.name)).map(({ content }) => JSON.parse(content.toString())),
  };
}

describe.each([
  ["the harness", inMemory, "5m"],
  ["RabbitMQ", onRabbitMq, "20ms"],
])("%s", (_, subjectOf, delay) => {
  test("stops a message that is delivered again, and shows what was published", async () => {
    const [q, out] = await Promise.all([line(), line()]);
    const subject = await subjectOf(q);
    await subject.start((kit) =>
      kit.consume(q.name, { guard: inbox() }, async ({ messageId, body }, { tx }) => {
        await q.effect(tx, messageId);
        await kit.publish(out.name, "go", { saw: body.n });
      }),
    );
    expect(await subject.deliver({ n: 1 }, "a", 1)).toEqual(["processed"]);
    expect(await subject.deliver({ n: 1 }, "a", 1)).toEqual(["duplicate:inbox"]);
    expect([await q.effects(), await subject.published(out)]).toEqual([["a"], [{ saw: 1 }]]);
  });

  test.each([
    ["the inbox", inbox, ["processed", "duplicate:inbox"], [false]],
    ["the cache", cache, ["processed", "processed"], [false, true]],
  ])("shows what a crash before the ack does under %s", async (_, guard: any, outcomes, runs) => {
    const q = await line();
    const subject = await subjectOf(q);
    const redelivered: boolean[] = [];
    await subject.start((kit) => kit.consume(q.name, { guard: guard() }, (m) => redelivered.push(m.redelivered)));
    expect(await subject.deliver({}, "a", 2, true)).toEqual(outcomes);
    expect(redelivered).toEqual(runs);
  });

  test.each([false, true])("retries a failure through each delay, and parks it (ordered: %s)", async (ordered) => {
    const q = await line({ ordered, retry: [delay, delay] });
    const subject = await subjectOf(q);
    const runs: unknown[] = [];
    await subject.start((kit) =>
      kit.consume(q.name, { guard: inbox() }, async ({ messageId, attempt, routingKey }, { tx }) => {
        runs.push([attempt, routingKey]);
        await q.effect(tx, messageId);
        throw new Error("no luck");
      }),
    );
    const retried = "retried:handler-error";
    expect(await subject.deliver({}, "a", 3)).toEqual([retried, retried, "parked:handler-error"]);
    expect([runs, await q.effects()]).toEqual([[1, 2, 3].map((attempt) => [attempt, "go"]), []]);
    expect(await subject.parked()).toEqual([
      { messageId: "a", routingKey: "go", reason: "handler-error", error: "no luck", attempts: 3 },
    ]);
  });

  test("parks at once what no retry can help", async () => {
    const q = await line({ retry: [delay] });
    const subject = await subjectOf(q);
    const options = { guard: unguarded(), schema: z.object({ n: z.number() }) };
    await subject.start((kit) => kit.consumeBatch(q.name, options, () => Promise.reject(new PermanentError("stolen"))));
    expect(await subject.deliver({ n: 1 }, "a", 1)).toEqual(["parked:permanent"]);
    expect(await subject.deliver({ n: "1" }, "b", 1)).toEqual(["parked:invalid"]);
    expect(await subject.deliver(Buffer.from("{"), "c", 1)).toEqual(["parked:undecodable"]);
    expect(await subject.parked()).toMatchObject([
      { error: "stolen" },
      { reason: "invalid" },
      { reason: "undecodable" },
    ]);
  });
});

test("the harness needs no setting, and says when nothing consumes the queue", async () => {
  const { kit, deliver, parked } = await testKit({ env: {} });
  onTestFinished(() => kit.close());
  await expect(deliver("jobs", {})).rejects.toThrow('Nothing consumes queue "jobs"');
  await kit.consume("jobs", { guard: cache() }, () => Promise.reject(new Error("no luck")));
  expect(await deliver("jobs", { n: 1 })).toMatchObject([{ status: "parked" }]);
  expect(parked).toMatchObject([{ queue: "jobs", body: { n: 1 }, error: "no luck" }]);
});

test("what a handler has committed to the outbox is in `published` when `deliver` resolves", async () => {
  for (const statement of schemaSql("mysql")) await rows(statement);
  const q = await line({ retry: ["1h"] });
  const { kit, deliver, published } = await testKit({
    env: { MYSQL_URL: q.env.MYSQL_URL },
    topology: q.topology,
    relay: true,
  });
  onTestFinished(() => kit.close());
  await kit.consume(q.name, { guard: inbox() }, async ({ attempt }, { publish }) => {
    for (const step of ["issued", "sent"]) await publish("invoices", step, { attempt }, { orderKey: "k" });
    if (attempt === 1) throw new Error("not yet");
  });
  const expected = ["issued", "sent"].map((routingKey) => ({ exchange: "invoices", routingKey, body: { attempt: 2 } }));
  for (const crashBeforeAck of [true, false]) {
    await deliver(q.name, {}, { messageId: "a", crashBeforeAck });
    expect(published).toMatchObject(expected);
  }
});
