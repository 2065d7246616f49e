// examples/spring and a kit consumer share one queue and one inbox. A trigger makes chosen payments fail or block.
import { join } from "node:path";
import { createInterface } from "node:readline";
import { execa } from "execa";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { fingerprint, inbox } from "../../consumer-kit/index.ts";
import { packagePath } from "../../infra/base/package.ts";
import { api } from "../../infra/clients/management.ts";
import { compile } from "../../topology/index.ts";
import { relay } from "../servers/consumer-kit/support/proxy.ts";
import { ids, openStack } from "../servers/consumer-kit/support/stack.ts";

const example = packagePath("examples/spring");
const stack = await openStack();
const { topology } = await stack.deploy({
  exchanges: { orders: { type: "topic" } },
  queues: { payments: { dedupe: true, bind: { orders: "order.paid" }, retry: ["100ms", "200ms", "300ms"] } },
  apps: { billing: { publishes: ["orders"], consumes: ["payments"] } },
});
// Both services have only an app's permissions.
const [{ user, vhost, ...permissions }] = compile(topology).permissions as [any];
const billing = stack.use(topology, "billing", { user, password: "billing-password" });

beforeAll(async () => {
  await execa("mvn", ["--batch-mode", "--quiet", "package"], { cwd: example });
  await stack.broker.management.put(api`users/${user}`, { password: "billing-password", tags: "" });
  await stack.broker.management.put(api`permissions/${vhost}/${user}`, permissions);
  await stack.rows(`CREATE TABLE charges (
    payment_id VARCHAR(300) NOT NULL, amount INT NOT NULL, charged_by VARCHAR(10) NOT NULL DEFAULT 'spring')`);
  await stack.rows(`CREATE TRIGGER faults BEFORE INSERT ON charges FOR EACH ROW BEGIN
    IF NEW.payment_id LIKE CONCAT('fails%', NEW.charged_by, '%') THEN
      SIGNAL SQLSTATE '23000' SET MYSQL_ERRNO = 1062, MESSAGE_TEXT = 'a duplicate key of the handler';
    ELSEIF NEW.payment_id LIKE 'blocks%' THEN
      DO GET_LOCK(CONCAT(DATABASE(), NEW.payment_id), 120), RELEASE_LOCK(CONCAT(DATABASE(), NEW.payment_id));
    END IF;
  END`);
});
afterAll(() => stack.broker.management.delete(api`users/${user}`));

/** Starts the example, and collects the outcomes that it logs. */
function spring(profile: "consume" | "publish", { input = "", env = {} } = {}) {
  // The flag shortens the start of a JVM that lives for seconds.
  const args = ["-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8", "-jar", join(example, "target/billing.jar")];
  const child = execa("java", [...args, `--spring.profiles.active=${profile}`], {
    env: { ...billing.env, ...env },
    input,
    reject: false,
  });
  const outcomes: string[] = [];
  createInterface({ input: child.stdout }).on("line", (line) => {
    const [, outcome] = /example\.Payment\w+ +: (.*)/.exec(line) ?? [];
    if (outcome) outcomes.push(outcome);
    else if (/WARN|ERROR/.test(line)) console.warn(line);
  });
  const kill = async () => void (child.kill("SIGKILL"), await child);
  onTestFinished(kill);
  return { child, outcomes, kill };
}

const consumers = () => stack.withChannel(async (channel) => (await channel.checkQueue("payments")).consumerCount);

async function springConsumer(env = {}) {
  await expect.poll(consumers).toBe(0);
  const service = spring("consume", { env });
  await expect.poll(consumers).toBe(4);
  return service;
}

async function springPublishes(paymentIds: string[]) {
  const input = paymentIds.map((paymentId) => JSON.stringify({ paymentId, amount: 100 })).join("\n");
  const { child, outcomes } = spring("publish", { input });
  const { exitCode, stdout } = await child;
  expect(exitCode, stdout).toBe(0);
  return outcomes;
}

async function kitService() {
  const kit = await billing.kit();
  return Object.assign(kit, {
    pay: (paymentId: string, options = {}) =>
      kit.publish("orders", "order.paid", { paymentId, amount: 100 }, { messageId: paymentId, ...options }),
    start: () =>
      kit.consume("payments", { guard: inbox(), prefetch: 10 }, ({ body }, { tx }) =>
        tx.execute("INSERT INTO charges VALUES (?, ?, 'kit')", [body.paymentId, body.amount]),
      ),
    outcomes: () => kit.seen.outcomes.map(({ messageId, status, attempt }) => `${messageId}: ${status} at ${attempt}`),
  });
}

const charges = async (prefix: string) =>
  (await stack.rows("SELECT * FROM charges WHERE payment_id LIKE ?", [`${prefix}%`]))
    .map((row) => `${row.payment_id} by ${row.charged_by}`)
    .sort();

const setBinding = (action: "bindQueue" | "unbindQueue", queue: string, key: string) =>
  stack.withChannel((channel) => channel[action](queue, "payments.retry", key));

/** Keeps retries in their delay queue while `work` runs, so that the next consumer gets them and this one does not. */
async function withRetriesHeld(work: () => Promise<void>) {
  await setBinding("unbindQueue", "payments", "ready");
  await work().finally(() => setBinding("bindQueue", "payments", "ready"));
}

const expectOutcomes = (outcomes: () => string[], expected: string[]) =>
  expect.poll(() => outcomes().toSorted()).toEqual(expected.toSorted());

test("both compute the same broker keys and inbox ids, and each duplicate takes effect once", async () => {
  const kit = await kitService();
  const alone = await kit.start();
  await kit.pay("kit-first");
  await kit.settled(1);
  await alone.close();
  await kit.pay("kit-first", { resend: true });
  // The second id has more bytes than characters, and its broker key is long enough to be hashed.
  const first = ["same-é-😀", `same-${"é".repeat(120)}`];
  const many = ids(100, "many-");
  const published = await springPublishes([...first, ...many, ...many]);
  expect(published.map((line) => line.split(": ")[1])).toEqual([
    ...Array(102).fill("stored"),
    ...Array(100).fill("resent"),
  ]);
  for (const id of first) expect(await kit.pay(id)).toMatchObject({ status: "duplicate", layer: "queue" });

  const service = await springConsumer();
  await expect.poll(() => service.outcomes.length).toBe(203);
  expect(service.outcomes).toContainEqual(expect.stringMatching(/^kit-first: duplicate/));
  await kit.start();
  // The copies of one payment now reach both services at the same moment.
  const raced = ids(100, "raced-");
  const copies = [...first, ...many, ...raced].flatMap((id) => Array(5).fill(id));
  await Promise.all(copies.map((id) => kit.pay(id, { resend: true })));
  await expect.poll(() => service.outcomes.length + kit.outcomes().length).toBe(204 + copies.length);

  expect((await charges("")).map((charge) => charge.split(" by ")[0])).toEqual(
    ["kit-first", ...many, ...raced, ...first].sort(),
  );
  for (const outcomes of [kit.outcomes(), service.outcomes]) {
    expect(outcomes).toContainEqual(expect.stringMatching(/^raced-\d+: /));
  }
  expect(kit.outcomes()).toEqual(expect.arrayContaining([expect.stringMatching(/^many-\d+: duplicate/)]));
});

test("Spring takes over the kit's retries, and parks with the count, the origin and the fingerprint", async () => {
  const kit = await kitService();
  const headers = { tenant: "é", nested: { list: [1, "a"] }, note: "x".repeat(2000) };
  await kit.pay("fails-in-kit-and-spring", { headers });
  const original = await stack.withChannel((channel) => channel.get("payments"));
  await withRetriesHeld(async () => {
    const consumer = await kit.start();
    await kit.pay("fails-in-kit");
    await kit.pay("kit-first");
    await kit.settled(3);
    await consumer.close();
  });

  const { outcomes } = await springConsumer();
  await kit.pay("kit-first");
  const failures = ["retried", "retried", "parked"].map((outcome) => `fails-in-kit-and-spring: ${outcome}`);
  await expectOutcomes(() => outcomes, ["fails-in-kit: processed", "kit-first: duplicate", ...failures]);
  expect(await charges("fails-in-kit")).toEqual(["fails-in-kit by spring"]);

  const [parked] = await stack.take("payments.parked");
  expect(parked!.properties).toMatchObject({ messageId: "fails-in-kit-and-spring", deliveryMode: 2 });
  expect(parked!.properties.headers).toMatchObject({
    ...headers,
    "x-oncemq-attempts": 4,
    "x-oncemq-reason": "handler-error",
    "x-oncemq-error": expect.stringContaining("a duplicate key of the handler"),
    "x-oncemq-exchange": "orders",
    "x-oncemq-routing-key": "order.paid",
  });
  const keyOf = ({ content, properties }: any) =>
    fingerprint()({ content, properties, headers: properties.headers, routingKey: "order.paid" } as any);
  expect(keyOf(parked)).toBe(keyOf(original));

  // Spring parks what it cannot use, and a failure whose delay queue is gone. It ignores an inherited attempt count.
  outcomes.length = 0;
  await setBinding("unbindQueue", "payments.delay.100ms", "delay.100ms");
  await stack.withChannel(async (channel) => {
    const send = (body: string, options: object) => channel.publish("orders", "order.paid", Buffer.from(body), options);
    send("{", { messageId: "broken" });
    send("{}", {});
    send('{"paymentId":"fails-in-spring-too"}', { messageId: "inherited", headers: { "x-oncemq-attempts": 2 } });
    await channel.waitForConfirms();
  });
  const reasons = (await stack.take("payments.parked", 3)).map(
    ({ properties: { headers } }) => `${headers!["x-oncemq-reason"]} ${headers!["x-oncemq-attempts"]}`,
  );
  await setBinding("bindQueue", "payments.delay.100ms", "delay.100ms");
  expect(reasons.sort()).toEqual(["bad-key 1", "handler-error 1", "undecodable 1"]);
  await expect.poll(() => outcomes.length).toBe(3);
});

test("the kit takes over Spring's retries, and the messages that it held when it was killed", async () => {
  const kit = await kitService();
  const amqp = await relay(billing.env.AMQP_URLS!);
  const service = await springConsumer({ AMQP_URLS: amqp.url });
  const locks = await stack.pool.getConnection();
  onTestFinished(() => locks.destroy());
  const lock = (id: string) => locks.query("DO GET_LOCK(CONCAT(DATABASE(), ?), 0)", [id]);
  const release = (id: string) => locks.query("DO RELEASE_LOCK(CONCAT(DATABASE(), ?))", [id]);
  const blocked = () =>
    stack.rows("SELECT id AS id FROM information_schema.processlist WHERE db = DATABASE() AND state = 'User lock'");

  await withRetriesHeld(async () => {
    await kit.pay("fails-in-spring");
    await expectOutcomes(() => service.outcomes, ["fails-in-spring: retried"]);
    for (const id of ["blocks-before-commit", "blocks-before-ack"]) await lock(id).then(() => kit.pay(id));
    await expect.poll(blocked).toHaveLength(2);

    // A lost database connection uses up no retry: the transaction starts again.
    const [{ id }] = await blocked();
    await stack.rows("KILL ?", [id]);
    await expect.poll(async () => (await blocked()).filter((row) => row.id !== id)).toHaveLength(2);

    amqp.toServer = () => "drop";
    await release("blocks-before-ack");
    await expectOutcomes(() => service.outcomes, ["fails-in-spring: retried", "blocks-before-ack: processed"]);
    await service.kill();
    await release("blocks-before-commit");
  });

  await kit.start();
  await expectOutcomes(kit.outcomes, [
    "fails-in-spring: processed at 2",
    "blocks-before-commit: processed at 1",
    "blocks-before-ack: duplicate at 1",
  ]);
  expect([...(await charges("blocks")), ...(await charges("fails-in-spring"))]).toEqual([
    "blocks-before-ack by spring",
    "blocks-before-commit by kit",
    "fails-in-spring by kit",
  ]);
  await kit.close();
  expect([await stack.depth("payments"), await stack.depth("payments.parked")]).toEqual([0, 0]);
});
