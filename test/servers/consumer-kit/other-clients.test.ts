import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { describe, expect, test } from "vitest";
import { fingerprint, inbox, layered, redisGuard } from "../../../consumer-kit/index.ts";
import { openStack, tally } from "./support/stack.ts";

const { line, take, depth, rows, redis, vhost } = await openStack();

/** Debian's own, which is the one that sees its python3-pika. */
const PYTHON = "/usr/bin/python3";
const hasPika = spawnSync(PYTHON, ["-c", "import pika"]).status === 0;
if (!hasPika) console.warn("Skipping the tests with another client: they need Debian's python3-pika");

describe.skipIf(!hasPika)("with pika (skipped without Debian's python3-pika)", () => {
  const client = fileURLToPath(new URL("support/client.py", import.meta.url));
  const pika = async (env: Record<string, string>, ...args: string[]) =>
    (await execa(PYTHON, [client, env.AMQP_URLS!, ...args], { lines: true })).stdout;

  test("its 64-bit ids stay apart, its duplicates are stopped, and its headers outlive a retry", async () => {
    const q = await line({ dedupe: true, retry: ["50ms"] });
    expect(await pika(q.env, "publish", q.name)).toEqual(["ack", "ack", "ack", "nack", "ack"]);
    const kit = await q.kit();
    const headers: object[] = [];
    await kit.consume(q.name, { guard: inbox(), key: (m) => m.body.id, concurrency: 1 }, async (m, { tx }) => {
      if (m.messageId === "rich") headers.push(m.headers);
      if (m.attempt === 1) throw new Error("once");
      await q.effect(tx, m.body.id);
    });
    expect(tally(await kit.settled(7))).toEqual({
      "retried:handler-error": 3,
      processed: 2,
      "duplicate:inbox": 1,
      "parked:bad-key": 1,
    });
    expect(await q.effects()).toEqual(["9007199254740992", "9007199254740993"]);
    expect(headers[0]).toMatchObject({ text: "Zoë", long: 2 ** 40, nothing: null, raw: Buffer.from([255, 0]) });
    expect(headers[1]).toMatchObject(headers[0]!);
  });

  test("a dedup queue with keepRejects parks what it rejects, and its duplicates under another reason", async () => {
    const q = await line({ dedupe: true, keepRejects: true });
    await (await q.kit()).publish(q.name, "go", {}, { messageId: "a" });
    await pika(q.env, "reject", q.name);
    const [{ properties }] = (await take(q.parked)) as [any];
    expect([properties.messageId, properties.headers["x-first-death-reason"]]).toEqual(["a", "rejected"]);
    expect(await depth(q.name)).toBe(0);

    expect(await pika(q.env, "publish", q.name)).toContain("nack");
    expect((await take(q.parked))[0]!.properties.headers!["x-first-death-reason"]).toBe("maxlen");
  });

  test("the manual's Python finds the records that the kit wrote", async () => {
    const q = await line();
    const kit = await q.kit();
    const key = "Zoë 😀";
    let brokerKey: unknown;
    await kit.consume(q.name, { guard: layered() }, (m) => (brokerKey = m.headers["x-deduplication-header"]));
    await kit.publish(q.name, "go.é", {}, { messageId: key });
    await kit.settled(1);

    const manual = readFileSync(new URL("../../../docs/other-languages.md", import.meta.url), "utf8");
    const script = `${/```python\n(.*?)```/s.exec(manual)![1]}
import sys
_, consumer, exchange, key = sys.argv
print(inbox_id(consumer, key).hex(), redis_key(consumer, key), broker_key(exchange, "go.é", key), sep="\\n")`;
    const { stdout } = await execa(PYTHON, ["-Xutf8", "-c", script, `${vhost}/${q.name}`, q.name, key], {
      lines: true,
    });
    expect(await rows("SELECT 1 FROM oncemq_inbox WHERE id = UNHEX(?)", [stdout[0]])).toHaveLength(1);
    expect([await redis.get(stdout[1]!), stdout[2]]).toEqual(["c:", brokerKey]);
  });
});

describe("messages shaped as Spring AMQP sends them", () => {
  /** As its JSON converter fills them in: with no message id, unless `createMessageIds` is set. */
  const spring = (json: string, correlation: string, messageId?: string) => ({
    body: Buffer.from(json),
    messageId,
    contentType: "application/json",
    contentEncoding: "UTF-8",
    priority: 0,
    headers: {
      __TypeId__: "com.example.OrderPaid",
      spring_listener_return_correlation: `template-${correlation}`,
      spring_returned_message_correlation: correlation,
    },
  });
  const orders = ["1234567890123456789", "1234567890123456789", "1234567890123456788"].map((id, i) =>
    spring(`{"orderId":${id}}`, `c${i}`),
  );

  test.each([
    ["a Long in the body", (m: any) => m.body.orderId],
    ["their fingerprint", fingerprint()],
  ])("are told apart by %s", async (_, key) => {
    const q = await line();
    const kit = await q.kit();
    await kit.consume(q.name, { guard: inbox(), key }, (m, { tx }) => q.effect(tx, m.body.orderId));
    await q.send(...orders);
    expect(tally(await kit.settled(3))).toEqual({ processed: 2, "duplicate:inbox": 1 });
    expect(await q.effects()).toEqual(["1234567890123456788", "1234567890123456789"]);
  });

  test("are parked, and still readable by Spring, when they have no id or are serialized Java", async () => {
    const q = await line();
    const kit = await q.kit();
    await kit.consume(q.name, { guard: redisGuard() }, () => {});
    const java = { body: Buffer.from("aced0005", "hex"), contentType: "application/x-java-serialized-object" };
    await q.send(spring("{}", "c"), { ...java, messageId: "java" }, spring("{}", "c", "with-id"));
    expect((await kit.settled(3)).sort()).toEqual(["parked:bad-key", "parked:undecodable", "processed"]);
    expect((await take(q.parked, 2)).map(({ properties }) => properties)).toMatchObject([
      { contentType: "application/json", contentEncoding: "UTF-8", headers: { __TypeId__: "com.example.OrderPaid" } },
      { contentType: java.contentType },
    ]);
  });

  test("are parked when their key is a Long header that would be rounded", async () => {
    const q = await line();
    const kit = await q.kit();
    await kit.consume(q.name, { guard: redisGuard(), key: (m) => m.headers.id as number }, () => {});
    await q.send({ headers: { id: { "!": "long", value: 1234567890123456789n } } });
    expect(await kit.settled(1)).toEqual(["parked:bad-key"]);
  });
});
