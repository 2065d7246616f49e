import { describe, it, type TestContext } from "vitest";
import { PermanentError, unguarded } from "../../../../consumer-kit/index.ts";
import { browsingLock } from "../../../../infra/change/markers.ts";
import { api } from "../../../../infra/clients/management.ts";
import * as parked from "../../../../operations/parked/commands.ts";
import type { Filter } from "../../../../operations/parked/entry.ts";
import { ids, idsOf, openVhost } from "../support.ts";

async function deployed({ onTestFinished }: TestContext, payments: object = {}, orders: object = {}) {
  const vhost = await openVhost(onTestFinished);
  const topology = {
    exchanges: { orders: { type: "topic", ...orders } },
    queues: { payments: { bind: { orders: "order.*" }, ...payments } },
  };
  await vhost.deploy(topology);
  const outputs = vhost.outputs(topology);
  const list = async (filter: Filter = {}, queue?: string) =>
    JSON.parse(await parked.list(outputs, queue, filter, "json")) as any[];
  return {
    ...vhost,
    topology,
    outputs,
    list,
    listed: async (filter?: Filter) => (await list(filter)).map(({ id }) => id),
    park: (messageIds: string[], reason = "permanent") =>
      vhost.send("payments.retry", "parked", messageIds, { headers: { "x-oncemq-reason": reason } }),
  };
}

describe.concurrent("parked messages", () => {
  it("are not gone through under a policy by which each look counts against a delivery limit", async (test) => {
    const stack = await deployed(test);
    await stack.park(ids(2));
    const limit = { pattern: ".", "apply-to": "queues", definition: { "delivery-limit": 1 } };
    await stack.management.put(api`policies/${stack.vhost}/limit`, limit);
    await test.expect(stack.list()).rejects.toThrow("A policy sets delivery-limit");
    test.expect(await stack.ready("payments.parked")).toBe(2);
  });

  it("are listed and shown with why, when and from where, whoever parked them", async (test) => {
    const stack = await deployed(test);
    await stack.send("orders", "order.refused", ["rejected"]);
    await stack.withChannel(async (channel) => channel.reject((await channel.get("payments")) as any, false));
    await test.expect.poll(() => stack.ready("payments.parked")).toBe(1);
    const kit = await stack.kit(stack.topology);
    await kit.consume("payments", { guard: unguarded() }, () => {
      throw new PermanentError("card \u001b[2J declined");
    });
    await kit.publish("orders", "order.paid", { amount: 5 }, { messageId: "failed" });
    await stack.withChannel(async (channel) => {
      channel.publish("orders", "typo", Buffer.from([0xff]), { messageId: "lost", headers: { "x-death": "text" } });
      await channel.waitForConfirms();
    });
    await test.expect.poll(() => stack.ready("payments.parked")).toBe(2);

    const parkedAt = test.expect.stringMatching(/^\d{4}-.*Z$/);
    test.expect(await stack.list()).toMatchObject([
      {
        queue: "payments",
        id: "rejected",
        reason: "rejected",
        routingKey: "order.refused",
        exchange: "orders",
        parkedAt,
      },
      { queue: "payments", id: "failed", reason: "permanent", routingKey: "order.paid", attempts: 1, parkedAt },
      { queue: "oncemq.unroutable", id: "lost", reason: "unroutable", routingKey: "typo" },
    ]);
    const [past, future] = [new Date(Date.now() - 3_600_000), new Date(Date.now() + 3_600_000)];
    for (const [filter, expected] of [
      [{ id: ["failed", "lost"] }, ["failed", "lost"]],
      [{ reason: "rejected" }, ["rejected"]],
      [{ error: "declined" }, ["failed"]],
      [{ routingKey: "typo" }, ["lost"]],
      [{ body: '"amount":5' }, ["failed"]],
      [{ since: past, before: future }, ["rejected", "failed"]],
      [{ since: future }, []],
      [{ before: past }, []],
      [{ reason: "rejected", error: "declined" }, []],
    ] as [Filter, string[]][]) {
      test.expect(await stack.listed(filter), JSON.stringify(filter)).toEqual(expected);
    }

    const shown = await parked.show(stack.outputs, "payments.parked", { id: ["failed"] }, "text");
    test.expect(shown).toMatch(/error +card \\u001b\[2J declined\n[^]*\n\{"amount":5\}/);
    test.expect(shown + (await parked.list(stack.outputs, "payments", {}, "text"))).not.toContain("\u001b");
    const binary = JSON.parse(await parked.show(stack.outputs, "oncemq.unroutable", {}, "json"));
    test.expect(binary).toMatchObject([{ bodyEncoding: "base64", body: "/w==" }]);
    await test.expect(parked.show(stack.outputs, "payments", { id: ["none"] }, "text")).rejects.toThrow("No parked");
    await test.expect(stack.list({}, "paymnts")).rejects.toThrow("These do: payments, oncemq.unroutable");
  });

  it("stay, in their order, however often they are looked at", async (test) => {
    const stack = await deployed(test);
    await stack.park(ids(40));
    // A quorum queue's default is to drop a message at its 21st return.
    for (let look = 0; look < 22; look++) {
      test.expect(await stack.listed({ limit: 1 + look })).toEqual(ids(1 + look));
    }
    test.expect(idsOf(await stack.drain("payments.parked"))).toEqual(ids(40));
  });

  it("are replayed and purged by filter across pages, each exactly once", async (test) => {
    const stack = await deployed(test);
    await stack.park(ids(700, "a"), "timeout");
    await stack.park(ids(100, "b"), "invalid");
    await stack.park(ids(600, "c"), "permanent");
    test.expect(await parked.replay(stack.outputs, "payments", { reason: "timeout" })).toBe("Replayed 700 messages.");
    test
      .expect(await parked.purge(stack.outputs, "payments", { reason: "permanent", limit: 550 }))
      .toBe("Deleted 550 messages.");
    test.expect(await stack.listed()).toEqual([...ids(100, "b"), ...ids(600, "c").slice(550)]);
    test.expect(idsOf(await stack.drain("payments"))).toEqual(ids(700, "a"));
  });

  it("are purged only after a yes, and no more of them than the question named", async (test) => {
    const stack = await deployed(test);
    await stack.park(ids(3));
    const refuse = (question: string) => Promise.reject(new Error(question));
    await test.expect(parked.purge(stack.outputs, "payments", {}, refuse)).rejects.toThrow("Delete 3 messages");
    test
      .expect(await parked.purge(stack.outputs, "payments", {}, () => stack.park(["late"])))
      .toBe("Deleted 3 messages.");
    test.expect(await stack.listed()).toEqual(["late"]);
  });

  it("pass a dedup exchange that remembers their key, and a dedup queue that holds it", async (test) => {
    const stack = await deployed(test, { dedupe: true }, { dedupe: { window: "1h", maxKeys: 100 } });
    await stack.send("orders", "order.paid", ["p1"]);
    await stack.park(["p1"]);
    await stack.send("orders", "refund.made", ["r1"]);
    await stack.withChannel((channel) => channel.bindQueue("payments", "orders.routed", "refund.*"));
    await parked.replay(stack.outputs, "payments", {});
    await parked.replay(stack.outputs, "oncemq.unroutable", {});
    test.expect(idsOf(await stack.drain("payments"))).toEqual(["p1", "p1", "r1"]);
    test.expect(await stack.listed()).toEqual([]);
  });

  it("stay parked when their copy is refused or has nowhere to go", async (test) => {
    const stack = await deployed(test, { maxLength: 2 });
    await stack.park(ids(5));
    await test.expect(parked.replay(stack.outputs, "payments", {})).rejects.toThrow(/Replayed 2 .*full or down/);
    test.expect(await stack.listed()).toEqual(ids(5).slice(2));
    await stack.management.delete(api`queues/${stack.vhost}/payments`);
    await test.expect(parked.replay(stack.outputs, "payments", {})).rejects.toThrow(/Replayed 0 .*no queue is bound/);
    test.expect(await stack.listed()).toEqual(ids(5).slice(2));
  });

  it("are replayed once when they fail again at once", async (test) => {
    const stack = await deployed(test);
    const kit = await stack.kit(stack.topology);
    await kit.consume("payments", { guard: unguarded() }, () => Promise.reject(new PermanentError("still")));
    await stack.park(ids(20));
    test.expect(await parked.replay(stack.outputs, "payments", {})).toBe("Replayed 20 messages.");
    await test.expect.poll(() => stack.ready("payments.parked")).toBe(20);
  });

  it("that a dedup queue refused as duplicates are replayed only when asked for", async (test) => {
    const stack = await deployed(test, { dedupe: true, keepRejects: true });
    await test.expect(stack.send("orders", "order.paid", ["p1", "p1"])).rejects.toThrow("nacked");
    await test.expect.poll(() => stack.list()).toMatchObject([{ id: "p1", reason: "duplicate" }]);
    test.expect(await parked.replay(stack.outputs, "payments", {})).toMatch(/^Replayed 0 messages. Left 1 message/);
    test.expect(await parked.replay(stack.outputs, "payments", { reason: "duplicate" })).toBe("Replayed 1 message.");
  });

  it("are gone through by one command at a time", async (test) => {
    const stack = await deployed(test);
    await (await stack.channel()).assertQueue(browsingLock("payments.parked"), { exclusive: true, durable: false });
    await test.expect(stack.list()).rejects.toThrow("Another command is reading");
  });
});
