import { setTimeout as sleep } from "node:timers/promises";
import { Registry } from "prom-client";
import { expect, test } from "vitest";
import { z } from "zod";
import { fingerprint, inbox, layered, PermanentError, redisGuard, unguarded } from "../../../../consumer-kit/index.ts";
import { BASIC_ACK, onFirst, relay } from "../support/proxy.ts";
import { gate, ids, openStack, tally, watchedKit, withIds } from "../support/stack.ts";

const { line, deploy, depth, take, withChannel, amqp, pool, redis, broker, vhost } = await openStack();
const guard = unguarded();
const fail = () => Promise.reject(new Error("no luck"));

test.each([
  ["a dedup queue", { dedupe: true }, {}],
  ["a dedup exchange", { type: "quorum" }, { dedupe: { window: "10m", maxKeys: 1000 } }],
])("a failure behind %s goes through each delay, and is parked with its story", async (_, queue, exchange) => {
  const q = await line({ ...queue, retry: ["50ms", "100ms"] }, exchange);
  const kit = await q.kit();
  const calls: unknown[] = [];
  await kit.consume(q.name, { guard: layered() }, ({ attempt, exchange, routingKey }) => {
    calls.push([attempt, exchange, routingKey]);
    return fail();
  });
  await kit.publish(q.name, "go.on", { n: 1 }, { messageId: "a", headers: { tenant: "t" }, correlationId: "c" });

  expect(await kit.settled(3)).toEqual(["retried:handler-error", "retried:handler-error", "parked:handler-error"]);
  expect(calls).toEqual([1, 2, 3].map((attempt) => [attempt, q.name, "go.on"]));
  const [{ content, properties }] = (await take(q.parked)) as [any];
  expect(content.toString()).toBe('{"n":1}');
  expect(properties).toMatchObject({ messageId: "a", correlationId: "c", deliveryMode: 2 });
  expect(properties.headers).toEqual({
    tenant: "t",
    "x-oncemq-attempts": 3,
    "x-oncemq-copy-of": expect.stringMatching(/^[0-9a-f]{16}$/),
    "x-oncemq-reason": "handler-error",
    "x-oncemq-error": "no luck",
    "x-oncemq-failed-at": expect.stringMatching(/^\d{4}-.*Z$/),
    "x-oncemq-exchange": q.name,
    "x-oncemq-routing-key": "go.on",
  });
  await kit.close();
  expect(await depth(q.name)).toBe(0);
});

test("a retry returns to its own queue alone, without the expiration, user id or CC of the original", async () => {
  const { kit: open } = await deploy({
    exchanges: { events: { type: "fanout" } },
    queues: { mine: { bind: { events: "" }, retry: ["50ms"] }, theirs: { bind: { events: "" } } },
  });
  const kit = await open();
  const retried: any[] = [];
  await kit.consume("mine", { guard }, (m) => (m.attempt === 1 ? fail() : retried.push(m.properties)));
  const options = { expiration: 600_000, userId: broker.spec.administrator.user, CC: "parked" };
  await withChannel(async (channel) => channel.publish("events", "", Buffer.from("1"), options));
  expect(await kit.settled(2)).toEqual(["retried:handler-error", "processed"]);
  expect([retried[0].expiration, retried[0].userId, retried[0].headers.CC]).toEqual([undefined, undefined, undefined]);
  expect([await depth("theirs"), await depth("mine.parked")]).toEqual([1, 0]);
});

test("a message is parked when its delay queue is gone, and held while the parked queue is gone too", async () => {
  const q = await line({ retry: ["1h"] });
  await withChannel(async (channel) => {
    await channel.deleteQueue(`${q.name}.delay.1h`);
    await channel.unbindQueue(q.parked, `${q.name}.retry`, "parked");
  });
  const kit = await q.kit();
  let calls = 0;
  await kit.consume(q.name, { guard }, () => (calls++, fail()));
  await q.send({});
  await expect.poll(() => kit.seen.problems.join()).toContain("the parked queue is missing");
  expect(kit.labels()).toEqual([]);
  await withChannel((channel) => channel.bindQueue(q.parked, `${q.name}.retry`, "parked"));
  expect(await kit.settled(1)).toEqual(["parked:handler-error"]);
  expect([calls, await depth(q.parked)]).toEqual([1, 1]);
});

test("a message whose copy is never accepted stays in its queue", async () => {
  const q = await line();
  await withChannel((channel) => channel.deleteExchange(`${q.name}.retry`));
  const kit = await q.kit();
  await kit.consume(q.name, { guard }, fail);
  await q.send({});
  await expect.poll(() => kit.seen.problems.join()).toContain("NOT_FOUND");
  await kit.close();
  await expect.poll(() => depth(q.name)).toBe(1);
});

test("what no retry can help is parked at once, with the reason", async () => {
  const q = await line({ retry: ["1h"] });
  const kit = await q.kit();
  const schema = z.object({ id: z.string().optional(), amount: z.number() }).refine(async () => true);
  await kit.consume(q.name, { guard: redisGuard(), schema, key: (m) => m.body.id }, () => {
    throw new PermanentError("card stolen");
  });
  await q.send(
    { messageId: "json", body: Buffer.from("{") },
    { messageId: "utf8", body: Buffer.from([0x22, 0xff, 0x22]) },
    { messageId: "schema", body: { id: "a", amount: "1" } },
    { messageId: "missing", body: { amount: 1 } },
    { messageId: "empty", body: { id: "", amount: 1 } },
    { messageId: "permanent", body: { id: "a", amount: 1 } },
  );
  const parked = (await take(q.parked, 6)).map(({ properties: { messageId, headers } }) => [
    messageId,
    `${headers!["x-oncemq-reason"]}: ${headers!["x-oncemq-error"]}`,
  ]);
  expect(Object.fromEntries(parked)).toEqual({
    json: expect.stringMatching(/^undecodable: .*JSON/),
    utf8: expect.stringMatching(/^undecodable: .*utf-8/),
    schema: expect.stringMatching(/^invalid: .*body\.amount/),
    missing: "bad-key: The key is missing",
    empty: "bad-key: The key is empty",
    permanent: "permanent: card stolen",
  });
});

test("an error whose message is not text is parked like any other", async () => {
  const q = await line();
  const kit = await q.kit();
  await kit.consume(q.name, { guard }, () => Promise.reject(Object.assign(new Error(), { message: { code: 7 } })));
  await q.send({});
  expect((await take(q.parked))[0]!.properties.headers!["x-oncemq-error"]).toBe("{ code: 7 }");
});

test("a fingerprint is the same on a retry, so the retry's success stops the next copy", async () => {
  const q = await line({ type: "quorum", retry: ["50ms"] });
  const kit = await q.kit();
  await kit.consume(q.name, { guard: redisGuard(), key: fingerprint() }, (m) => m.attempt === 1 && fail());
  await q.send({ body: "line", headers: { host: "a", traceparent: "1" } });
  await kit.settled(2);
  await q.send({ body: "line", headers: { traceparent: "2", host: "a" } });
  expect(await kit.settled(3)).toEqual(["retried:handler-error", "processed", "duplicate:redis"]);
});

test("a handler that times out is aborted and charged, and what it writes later is refused", async () => {
  const q = await line();
  const kit = await q.kit();
  const resume = gate();
  const late: Record<string, unknown> = {};
  await kit.consume(q.name, { guard: inbox(), timeoutMs: 200 }, async ({ messageId }, context) => {
    await q.effect(context.tx, messageId);
    if (messageId === "listens") return sleep(60_000, 0, { signal: context.signal }).catch(() => "gives up quietly");
    await resume.opened;
    late.reason = context.signal.reason.name;
    late.write = await q.effect(context.tx, "late").catch((error: Error) => error.message);
  });
  await q.send(...withIds("listens", "hangs"));
  expect(await kit.settled(2)).toEqual(["parked:timeout", "parked:timeout"]);
  resume.open();
  await expect
    .poll(() => late)
    .toEqual({ reason: "HandlerTimeoutError", write: "This message's transaction has ended" });
  expect(await q.effects()).toEqual([]);
});

test("prefetch and concurrency are bounded", async () => {
  const q = await line();
  await q.send(...withIds(...ids(20)));
  const kit = await q.kit();
  const release = gate();
  let [running, most] = [0, 0];
  await kit.consume(q.name, { guard, prefetch: 8, concurrency: 3 }, async () => {
    most = Math.max(most, ++running);
    await release.opened;
    running--;
  });
  await expect.poll(async () => [running, await depth(q.name)]).toEqual([3, 12]);
  release.open();
  expect(tally(await kit.settled(20))).toEqual({ processed: 20 });
  expect(most).toBe(3);
});

test("a slow handler holds back no other message's ack, and is not acked with them", async () => {
  const q = await line();
  await q.send(...withIds(...ids(5), "slow", ...ids(200, "n")));
  const kit = await q.kit();
  await kit.consume(q.name, { guard: redisGuard(), prefetch: 10 }, (m) => m.messageId === "slow" && gate().opened);
  expect(tally(await kit.settled(205))).toEqual({ processed: 205 });
  await kit.close({ timeoutMs: 0 });
  expect((await take(q.name))[0]!.properties.messageId).toBe("slow");
  expect([await depth(q.name), await depth(q.parked), kit.seen.problems]).toEqual([0, 0, []]);
});

test("after a lost ack the redelivery is a duplicate", async () => {
  const q = await line();
  const wire = await relay(q.env.AMQP_URLS!);
  const kit = await q.kit({ amqp: wire.url });
  await kit.consume(q.name, { guard: inbox() }, (m, { tx }) => q.effect(tx, m.messageId));
  wire.toServer = onFirst(BASIC_ACK, "cut");
  await q.send({ messageId: "a" });
  expect(await kit.settled(2)).toEqual(["processed", "duplicate:inbox"]);
  expect(kit.seen.outcomes[1]!.redelivered).toBe(true);
  expect(await q.effects()).toEqual(["a"]);
});

test("a handler that outlives its channel settles nothing on the next one", async () => {
  const q = await line();
  const wire = await relay(q.env.AMQP_URLS!);
  const kit = await q.kit({ amqp: wire.url });
  const first = gate();
  let calls = 0;
  await kit.consume(q.name, { guard }, () => (++calls === 1 ? first : gate()).opened);
  await q.send({});
  await expect.poll(() => calls).toBe(1);
  wire.cut();
  await expect.poll(() => calls).toBe(2);
  first.open(); // Its delivery tag is 1, and so is that of the redelivery.
  await kit.settled(1);
  await kit.close({ timeoutMs: 0 });
  await expect.poll(() => depth(q.name)).toBe(1);
});

test("it moves on to the next address when its own stops answering, and is not ready while none does", async () => {
  const q = await line();
  const nodes = await Promise.all([1, 2].map(() => relay(q.env.AMQP_URLS!)));
  nodes[1]!.refusing = true;
  const kit = await q.kit({ amqp: nodes.map(({ url }) => url) });
  await kit.consume(q.name, { guard }, () => {});
  nodes[0]!.refusing = true;
  nodes[0]!.cut();
  await expect.poll(() => kit.ready).toBe(false);
  nodes[1]!.heal();
  await kit.publish(q.name, "go", {});
  expect([await kit.settled(1), kit.ready]).toEqual([["processed"], true]);
});

test("it resubscribes to a queue that is deleted and made again, and is not ready in between", async () => {
  const q = await line();
  const kit = await q.kit();
  const consumer = await kit.consume(q.name, { guard }, () => {});
  expect([kit.ready, consumer.ready]).toEqual([true, true]);
  await withChannel((channel) => channel.deleteQueue(q.name));
  await expect.poll(() => kit.seen.problems.join()).toContain("NOT_FOUND");
  expect([kit.ready, consumer.ready]).toEqual([false, false]);
  await withChannel(async (channel) => {
    await channel.assertQueue(q.name);
    channel.sendToQueue(q.name, Buffer.from("1"));
  });
  expect(await kit.settled(1)).toEqual(["processed"]);
  expect(kit.ready).toBe(true);
});

test("close lets running handlers finish and publish, and gives back the messages that had not started", async () => {
  const [q, out] = await Promise.all([line(), line()]);
  await q.send(...withIds(...ids(10)));
  const kit = await q.kit();
  const release = gate();
  let started = 0;
  await kit.consume(q.name, { guard: layered(), concurrency: 2 }, async (m, { tx }) => {
    started++;
    await release.opened;
    await q.effect(tx, m.messageId);
    await kit.publish(out.name, "go", {});
  });
  await expect.poll(() => started).toBe(2);
  const closing = kit.close();
  expect(kit.ready).toBe(false);
  release.open();
  await closing;
  expect(await q.effects()).toEqual(ids(2));
  await expect.poll(async () => [await depth(q.name), await depth(out.name)]).toEqual([8, 2]);
  await expect(kit.consume(q.name, { guard }, () => {})).rejects.toThrow("closed");
});

test("it works on a plain queue with the caller's own clients, and leaves them open", async () => {
  await withChannel(async (channel) => {
    await Promise.all(["plain", "plain-failed"].map((queue) => channel.assertQueue(queue)));
    for (const messageId of ["a", "a", "bad"]) channel.sendToQueue("plain", Buffer.from("1"), { messageId });
  });
  const kit = await watchedKit({ env: {}, amqp, redis, mysql: pool });
  const options = { guard: layered(), name: vhost, retry: { exchange: "", delays: [], parkedKey: "plain-failed" } };
  await kit.consume("plain", options, (m) => m.messageId === "bad" && fail());
  expect((await kit.settled(3)).sort()).toEqual(["duplicate:cache", "parked:handler-error", "processed"]);
  await kit.close();
  expect([await depth("plain-failed"), await redis.ping()]).toEqual([1, "PONG"]);
  await pool.query("SELECT 1");
});

test("a set-up that cannot work is refused with its cause", async () => {
  const q = await line();
  const kit = await q.kit();
  const noop = () => {};
  await expect(kit.consume(q.name, {} as never, noop)).rejects.toThrow("needs a guard");
  await expect(kit.consume("other", { guard }, noop)).rejects.toThrow(`This app consumes: ${q.name}`);
  await expect(kit.consume(q.name, { guard, prefetch: 0 }, noop)).rejects.toThrow(
    "prefetch must be a whole number from 1",
  );
  await expect(kit.consume(q.name, { guard: inbox({ table: "absent" }) }, noop)).rejects.toThrow("INBOX_TABLE_SQL");
  const retry = { exchange: "", delays: [], parkedKey: "x" };
  await expect(kit.consume("absent", { guard, retry }, noop)).rejects.toThrow("no queue 'absent'");
  expect(kit.ready).toBe(true);

  for (const variable of ["REDIS_PASSWORD", "REDIS_SENTINEL_PASSWORD"]) {
    const wrong = await q.kit({ env: { ...q.env, [variable]: "wrong" } });
    await expect(wrong.consume(q.name, { guard: redisGuard() }, noop)).rejects.toThrow("WRONGPASS");
  }
  const refused = await q.kit({ amqp: q.env.AMQP_URLS!.replace(/:\w+@/, ":wrong-secret@") }).catch((error) => error);
  expect(refused.message).toMatch(/^Cannot connect to RabbitMQ at 127.*ACCESS.REFUSED/);
  expect(refused.message).not.toContain("wrong-secret");
});

test("a guard that neither stops a message nor runs it cannot get it acked", async () => {
  const q = await line();
  const kit = await q.kit();
  await kit.consume(q.name, { guard: { assurance: "at-least-once", open: () => async () => {} } }, () => {});
  await q.send({ messageId: "a" });
  expect(await kit.settled(1)).toEqual(["parked:handler-error"]);
});

test("metrics count outcomes by layer, retries, parked messages, publishes and handler time", async () => {
  const q = await line({ retry: ["50ms"] });
  const metrics = new Registry();
  const [kit] = await Promise.all([q.kit({ metrics }), q.kit({ metrics })]);
  await kit.consume(q.name, { guard: redisGuard() }, (m) => m.messageId === "bad" && fail());
  for (const messageId of ["a", "a", "bad"]) await kit.publish(q.name, "go", {}, { messageId });
  await kit.settled(4);
  expect((await metrics.metrics()).replaceAll(q.name, "Q").split("\n")).toEqual(
    expect.arrayContaining([
      'oncemq_messages_total{queue="Q",status="processed",layer="handler"} 1',
      'oncemq_messages_total{queue="Q",status="duplicate",layer="redis"} 1',
      'oncemq_retries_total{queue="Q"} 1',
      'oncemq_parked_total{queue="Q"} 1',
      'oncemq_leases_lost_total{queue="Q"} 0',
      'oncemq_store_errors_total{queue="Q",store="redis"} 0',
      'oncemq_published_total{exchange="Q",status="stored"} 3',
      'oncemq_subscribed{queue="Q"} 1',
      'oncemq_handler_seconds_count{queue="Q"} 3',
    ]),
  );
});

// MySQL gives each unknown name one of three authentication plugins at random, and one fails with another error.
test("a MySQL user that does not exist is refused, and not waited for", async () => {
  const q = await line();
  for (let i = 0; i < 20; i++) {
    const MYSQL_URL = Object.assign(new URL(q.env.MYSQL_URL!), { username: `nobody${i}` }).href;
    const kit = await q.kit({ env: { ...q.env, MYSQL_URL } });
    await expect(kit.consume(q.name, { guard: inbox() }, () => {})).rejects.toThrow("Check the user and the password");
  }
});
