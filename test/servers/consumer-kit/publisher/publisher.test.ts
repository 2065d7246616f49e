import { version } from "uuid";
import { describe, expect, test } from "vitest";
import { PublishError } from "../../../../consumer-kit/index.ts";
import { compile } from "../../../../topology/index.ts";
import { sharedBroker, uniqueName } from "../../../support/servers.ts";
import { BASIC_ACK, onFirst, relay } from "../support/proxy.ts";
import { ids, openStack, tally } from "../support/stack.ts";

const stack = await openStack();
const community = process.env.ONCEMQ_COMMUNITY_PLUGIN
  ? await openStack({ broker: await sharedBroker("community") })
  : undefined;
const WINDOW = { dedupe: { window: "10m", maxKeys: 100_000 } };

const outcome = (publish: Promise<{ status: string }>) =>
  publish.then(
    ({ status }) => status,
    (error) => (error instanceof PublishError ? error.code : Promise.reject(error)),
  );

for (const [title, on] of [
  ["the bundled plugin", stack],
  ["the community plugin (skipped without ONCEMQ_COMMUNITY_PLUGIN)", community],
] as const) {
  describe.skipIf(!on)(`with ${title}`, () => {
    const { line, depth, take, deploy, withChannel } = on ?? stack;
    const layers = [
      ["queue", { dedupe: true }, {}],
      ["exchange", { type: "quorum" }, WINDOW],
    ] as const;

    test.each(layers)(
      "a dedup %s reports a second copy as a duplicate, within one routing key",
      async (layer, queue, exchange) => {
        const q = await line(queue, exchange);
        const kit = await q.kit();
        const publish = (routingKey: string, options = {}) =>
          kit.publish(q.name, routingKey, {}, { messageId: "a", ...options });
        expect(await publish("go.paid")).toEqual({ status: "stored", messageId: "a", unroutable: false });
        expect(await publish("go.paid")).toEqual({ status: "duplicate", messageId: "a", layer });
        expect(await outcome(publish("go.created"))).toBe("stored");
        expect(await outcome(publish("go.paid", { messageId: "b", key: "a" }))).toBe("duplicate");
        expect(await outcome(publish("go.paid", { resend: true }))).toBe("stored");
        expect(await depth(q.name)).toBe(3);
      },
    );

    test.each(layers)(
      "of copies sent at once to a dedup %s, one is stored, and its sender is the one told so",
      async (_, queue, exchange) => {
        const q = await line(queue, exchange);
        const kits = await Promise.all([q.kit(), q.kit()]);
        const keys = ids(100);
        // One id for all, so that nothing but the key tells the returns apart.
        const sends = keys.flatMap((key) => [0, 1, 2, 3].map((copy) => ({ key, copy })));
        const results = await Promise.all(
          sends.map((send) =>
            outcome(kits[send.copy % 2]!.publish(q.name, "go", send, { messageId: "same", key: send.key })),
          ),
        );
        expect(tally(results)).toEqual({ stored: 100, duplicate: 300 });
        const stored = (await take(q.name, 100)).map(({ content }) => content.toString());
        expect(stored.sort()).toEqual(
          sends.filter((_, i) => results[i] === "stored").map((send) => JSON.stringify(send)),
        );
        expect(await depth(q.name)).toBe(0);
      },
    );

    test("a full dedup queue is never called a duplicate", async () => {
      const q = await line({ dedupe: true, maxLength: 1 });
      const kit = await q.kit();
      await kit.publish(q.name, "go", {});
      expect(await outcome(kit.publish(q.name, "go", {}, { messageId: "b" }))).toBe("unproven");
      expect(await outcome(kit.publish(q.name, "go", {}, { messageId: "b", ifUnproven: "resend" }))).toBe("refused");
      expect(await depth(q.name)).toBe(1);
    });

    test("a key that a dedup exchange remembers for a refused message does not swallow the next try", async () => {
      const q = await line({ maxLength: 1 }, WINDOW);
      const [kit, other] = await Promise.all([q.kit(), q.kit()]);
      await kit.publish(q.name, "go", {});
      const publish = (from: typeof kit) => outcome(from.publish(q.name, "go", {}, { messageId: "b" }));
      expect(await Promise.all([publish(kit), publish(kit)])).toEqual(["refused", "refused"]);
      expect(await publish(other)).toBe("unproven");
      await take(q.name);
      expect(await publish(kit)).toBe("stored");
      expect((await take(q.name))[0]!.properties.messageId).toBe("b");
    });

    test("an unroutable message behind a dedup exchange is kept and flagged, never called a duplicate", async () => {
      const q = await line({}, WINDOW);
      const kit = await q.kit();
      const expected = { status: "stored", messageId: "a", unroutable: true };
      expect(await kit.publish(q.name, "nowhere", {}, { messageId: "a" })).toEqual(expected);
      expect(await kit.publish(q.name, "nowhere", {}, { messageId: "a" })).toEqual(expected);
      expect(await take("oncemq.unroutable", 2)).toHaveLength(2);
    });

    test.each([
      ["a plain classic queue", {}, "duplicate"],
      ["another dedup queue", { dedupe: true }, "duplicate"],
      ["a queue with a limit", { maxLength: 1 }, "unproven"],
      ["a quorum queue", { type: "quorum" }, "unproven"],
    ])("a nack for a key that also reaches %s", async (_, sibling, expected) => {
      const x = uniqueName();
      const bind = { [x]: "" };
      const { kit: open } = await deploy({
        exchanges: { [x]: { type: "fanout" } },
        queues: { [`${x}-a`]: { dedupe: true, bind }, [`${x}-b`]: { ...sibling, bind } },
      });
      const kit = await open();
      const publish = () => outcome(kit.publish(x, "", {}, { messageId: "a" }));
      expect([await publish(), await publish()]).toEqual(["stored", expected]);
      expect(await depth(`${x}-a`)).toBe(1);
    });

    test("a key that the queue holds for no message is not believed", async () => {
      const q = await line({ dedupe: true, arguments: { "x-message-ttl": 50 } });
      const kit = await q.kit();
      const publish = () => outcome(kit.publish(q.name, "go", {}, { messageId: "a", expirationMs: 600_000 }));
      await publish();
      await expect.poll(() => depth(q.name)).toBe(0);
      expect(await publish()).toBe("stored");
    });

    test.each([
      ["queue", { dedupe: true }, {}, "duplicate", 1],
      ["exchange", {}, WINDOW, "stored", 2],
    ])("after a lost confirm at a dedup %s, the resend keeps its id", async (_, queue, exchange, status, copies) => {
      const q = await line(queue, exchange);
      const wire = await relay(q.env.AMQP_URLS!);
      const kit = await q.kit({ amqp: wire.url });
      wire.toClient = onFirst(BASIC_ACK, "cut");
      const result = await kit.publish(q.name, "go", {});
      expect(result.status).toBe(status);
      const stored = await take(q.name, copies);
      expect(stored.map(({ properties }) => properties.messageId)).toEqual(Array(copies).fill(result.messageId));
      expect(await depth(q.name)).toBe(0);
    });

    test("a second copy is not called a duplicate of a first whose confirm never came", async () => {
      const q = await line({}, WINDOW);
      const wire = await relay(q.env.AMQP_URLS!);
      const kit = await q.kit({ amqp: wire.url });
      await kit.publish(q.name, "go", {});
      wire.toClient = onFirst(BASIC_ACK, "drop");
      const first = outcome(kit.publish(q.name, "go", {}, { messageId: "a", timeoutMs: 500 }));
      const second = outcome(kit.publish(q.name, "go", {}, { messageId: "a" }));
      expect([await first, await second]).toEqual(["timeout", "stored"]);
    });

    test("with no manifest, nothing is called a duplicate", async () => {
      const [byQueue, byExchange] = await Promise.all([line({ dedupe: true }), line({}, WINDOW)]);
      const kit = await byQueue.kit({ env: { AMQP_URLS: byQueue.env.AMQP_URLS } });
      const publish = (exchange: string) => outcome(kit.publish(exchange, "go", {}, { messageId: "a" }));
      expect([await publish(byQueue.name), await publish(byQueue.name)]).toEqual(["stored", "unproven"]);
      expect([await publish(byExchange.name), await publish(byExchange.name)]).toEqual(["stored", "stored"]);
    });

    test("a message with a new id is no duplicate when its dedup exchange has lost its binding", async () => {
      const q = await line({}, WINDOW);
      const kit = await q.kit();
      const [inner] = compile(q.topology).bindings.filter(({ source }) => source === q.name);
      await withChannel((channel) => channel.unbindExchange(inner!.destination, q.name, inner!.routing_key));
      expect(await outcome(kit.publish(q.name, "go", {}))).toBe("unroutable");
    });

    test("a message with a new id is no duplicate when its queue has a limit that the manifest lacks", async () => {
      const q = await line({ dedupe: true, maxLength: 1 });
      const manifest = JSON.parse(Buffer.from(q.env.ONCEMQ_TOPOLOGY!, "base64url").toString());
      manifest.queues[q.name].bounded = false;
      const kit = await q.kit({ manifest });
      const publish = () => outcome(kit.publish(q.name, "go", {}));
      expect([await publish(), await publish()]).toEqual(["stored", "refused"]);
    });

    test("a queue that was deleted behind a dedup exchange makes no duplicates", async () => {
      const q = await line({}, WINDOW);
      const kit = await q.kit();
      const publish = () => outcome(kit.publish(q.name, "go", {}, { messageId: "a" }));
      await publish();
      await withChannel((channel) => channel.deleteQueue(q.name));
      expect(await publish()).toBe("stored");
      expect((await take("oncemq.unroutable"))[0]!.properties.messageId).toBe("a");
    });
  });
}

test("a message is persistent JSON with a UUIDv7, and carries none of an earlier delivery's retry headers", async () => {
  const q = await stack.line();
  const kit = await q.kit();
  const headers = { tenant: "é", "x-oncemq-attempts": 3, "x-deduplication-header": "other" };
  const { messageId } = await kit.publish(q.name, "go", { n: 1 }, { headers });
  const [{ content, properties }] = (await stack.take(q.name)) as [any];
  expect(version(messageId)).toBe(7);
  expect(content.toString()).toBe('{"n":1}');
  expect(properties).toMatchObject({ messageId, deliveryMode: 2, contentType: "application/json" });
  expect(properties.headers).toEqual({ tenant: "é", "x-deduplication-header": `12:${q.name}:2:go:${messageId}` });
});

test("returns among acks fail exactly the unroutable publishes", async () => {
  const q = await stack.line({}, { unroutable: "return" });
  const kit = await q.kit({ publisher: { window: 16 } });
  const routes = ids(300).map((_, i) => (i % 3 === 0 ? "nowhere" : "go"));
  const results = await Promise.all(routes.map((key) => outcome(kit.publish(q.name, key, {}))));
  expect(results).toEqual(routes.map((key) => (key === "go" ? "stored" : "unroutable")));
  expect(await stack.depth(q.name)).toBe(200);
});

test("a queue that does not answer whether it is up is asked again, and holds no publish until its timeout", async () => {
  const q = await stack.line({ dedupe: true });
  const wire = await relay(q.env.AMQP_URLS!);
  const kit = await q.kit({ amqp: wire.url });
  const publish = () => outcome(kit.publish(q.name, "go", {}, { messageId: "a" }));
  await publish();
  const queueDeclareOk = onFirst(Buffer.from([0, 50, 0, 11]), "drop");
  wire.toClient = queueDeclareOk;
  expect([await publish(), queueDeclareOk.fired]).toEqual(["duplicate", true]);
});

test("a channel that closes before the kit can listen to it is replaced", async () => {
  const q = await stack.line({ dedupe: true });
  const firstClosed = (method: "createChannel" | "createConfirmChannel") => {
    let calls = 0;
    return async () => {
      const channel = await stack.amqp[method]();
      if (++calls === 1) await channel.close();
      return channel;
    };
  };
  const amqp = {
    createChannel: firstClosed("createChannel"),
    createConfirmChannel: firstClosed("createConfirmChannel"),
  };
  const kit = await q.kit({ amqp: amqp as never });
  const publish = () => outcome(kit.publish(q.name, "go", {}, { messageId: "a" }));
  expect([await publish(), await publish()]).toEqual(["stored", "duplicate"]);
});

test("a missing exchange fails its own publishes and no others", async () => {
  const q = await stack.line();
  const kit = await q.kit();
  const [missing, fine] = [kit.publish("missing", "go", {}), kit.publish(q.name, "go", {})];
  await expect(missing).rejects.toMatchObject({
    code: "refused",
    message: expect.stringContaining("no exchange 'missing'"),
  });
  expect(await outcome(fine)).toBe("stored");
});

test("while the broker is away the buffer is bounded, publishes time out, and the rest go out in order later", async () => {
  const q = await stack.line();
  const wire = await relay(q.env.AMQP_URLS!);
  const kit = await q.kit({ amqp: wire.url, publisher: { maxPending: 4 } });
  wire.refusing = true;
  wire.cut();
  await expect.poll(() => kit.ready).toBe(false);
  expect(await outcome(kit.publish(q.name, "go", "late", { timeoutMs: 100 }))).toBe("timeout");

  const waiting = [1, 2, 3, 4].map((n) => outcome(kit.publish(q.name, "go", n)));
  let room = false;
  void kit.room().then(() => (room = true));
  expect(await outcome(kit.publish(q.name, "go", 5))).toBe("buffer-full");
  expect(room).toBe(false);

  wire.heal();
  expect(tally(await Promise.all(waiting))).toEqual({ stored: 4 });
  expect(room).toBe(true);
  expect((await stack.take(q.name, 4)).map(({ content }) => Number(content))).toEqual([1, 2, 3, 4]);
  expect(await stack.depth(q.name)).toBe(0);
});

test("close waits for pending publishes, fails those it cannot wait for, and refuses later ones", async () => {
  const q = await stack.line();
  const kit = await q.kit();
  const pending = ids(50).map(() => outcome(kit.publish(q.name, "go", {})));
  await kit.close();
  expect(tally(await Promise.all(pending))).toEqual({ stored: 50 });
  expect(await outcome(kit.publish(q.name, "go", {}))).toBe("closed");

  const wire = await relay(q.env.AMQP_URLS!);
  const cutOff = await q.kit({ amqp: wire.url });
  wire.refusing = true;
  wire.cut();
  const stuck = outcome(cutOff.publish(q.name, "go", {}));
  await cutOff.close({ timeoutMs: 50 });
  expect(await stuck).toBe("closed");
});

test("bad input is refused at once with its cause, and the next publish works", async () => {
  const q = await stack.line();
  const kit = await q.kit({ publisher: { maxMessageBytes: 100 } });
  await expect(kit.publish(q.name, "go", undefined)).rejects.toThrow("must be bytes or a JSON value");
  await expect(kit.publish(q.name, "go", "x".repeat(100))).rejects.toThrow("102 bytes, past maxMessageBytes");
  await expect(kit.publish(q.name, "é".repeat(128), {})).rejects.toThrow(
    "routing key must be well-formed text of at most 255",
  );
  await expect(kit.publish(q.name, "go", {}, { messageId: "" })).rejects.toThrow("messageId is empty");
  await expect(kit.publish(q.name, "go", {}, { key: 2 ** 53 })).rejects.toThrow("may have been rounded");
  await expect(kit.publish(q.name, "go", {}, { headers: { big: "x".repeat(70_000) } })).rejects.toThrow(
    "encoding buffer",
  );
  expect(await outcome(kit.publish(q.name, "go", {}, { key: "k".repeat(100_000) }))).toBe("stored");
});
