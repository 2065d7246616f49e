import { describe, it, type TestContext } from "vitest";
import { bind } from "../../../../infra/clients/bindings.ts";
import { guard, type GuardOptions } from "../../../../infra/change/guard.ts";
import { holdingQueue, migrationLock } from "../../../../infra/change/markers.ts";
import { preflight } from "../../../../infra/change/preflight.ts";
import { retire } from "../../../../infra/change/retire.ts";
import { api } from "../../../../infra/clients/management.ts";
import { gateArguments } from "../../../../topology/gates.ts";
import { sharedBroker } from "../../../support/servers.ts";
import { ids, idsOf, openVhost } from "../../operations/support.ts";

const NOTHING = { vhosts: [], exchanges: [], queues: [], bindings: [], policies: [] };
const shop = (payments: object | null = {}, orders: object = {}) => ({
  exchanges: { orders: { type: "topic", ...orders } },
  queues: payments ? { payments: { bind: { orders: "order.*" }, ...payments } } : {},
});

/** A vhost with `before` deployed on it. */
async function deployed({ onTestFinished }: TestContext, before: object) {
  const vhost = await openVhost(onTestFinished);
  const state = await vhost.deploy(before);
  return {
    ...vhost,
    state,
    /** The guard's refusal, or "allowed". */
    verdict: (after: object, options: Partial<GuardOptions> & { deployed?: object } = {}) =>
      guard(
        vhost.management,
        { declared: vhost.objects(after), deployed: (options.deployed ?? state) as typeof state },
        { stack: "staging", ...options },
      ).then(
        () => "allowed",
        (error) => error.message as string,
      ),
    retire: (after: object, patienceMs?: number) =>
      retire(vhost.management, { declared: vhost.objects(after), deployed: state }, patienceMs),
    async addTheirs(source: string) {
      await vhost.management.put(api`queues/${vhost.vhost}/theirs`, { durable: true });
      const ends = { source, destination: "theirs", destination_type: "queue" } as const;
      await bind(vhost.management, { vhost: vhost.vhost, ...ends, routing_key: "#", arguments: {} });
    },
  };
}

describe.concurrent("the guard", () => {
  it("refuses every change that replaces a queue, and names the command that makes it", async (test) => {
    const stack = await deployed(test, shop());
    for (const [change, named] of [
      [{ dedupe: true }, "x-message-deduplication is not set on the broker and true in the topology"],
      [{ type: "quorum" }, 'x-queue-type is "classic" on the broker and "quorum"'],
      [{ maxLength: 5 }, "x-max-length"],
      [{ ordered: true }, "x-single-active-consumer is not set on the broker and true in the topology"],
      [{ arguments: { "x-anything": 1 } }, "x-anything"],
    ] as const) {
      const verdict = await stack.verdict(shop(change));
      test.expect(verdict).toContain(named);
      test.expect(verdict).toContain("oncemq migrate payments --stack staging");
      test.expect(await stack.verdict(shop(change), { beforeMigration: true })).toBe("allowed");
    }
  });

  it("allows what adds or rebinds, whatever other people keep in the vhost", async (test) => {
    const stack = await deployed(test, shop({ retry: ["1h"] }));
    await stack.addTheirs("orders");
    await stack.send("orders", "order.paid", ids(2));
    await stack.send("payments.retry", "delay.1h", ids(2));
    await stack.management.put(api`queues/${stack.vhost}/${holdingQueue("theirs")}`, { durable: true });
    for (const payments of [{ retry: ["1h"] }, { retry: ["1s", "5s"] }, { bind: { orders: "refund.*" } }]) {
      test.expect(await stack.verdict(shop(payments))).toBe("allowed");
    }
  });

  it("refuses to remove or rename a queue with messages that are ready, unacknowledged, waiting or parked", async (test) => {
    const stack = await deployed(test, shop({ retry: ["1h"] }));
    await stack.send("orders", "order.paid", ids(3));
    await (await stack.channel()).get("payments");
    await stack.send("payments.retry", "delay.1h", ids(2));
    await stack.send("payments.retry", "parked", ids(1));
    const before = await stack.names();
    const renamed = { ...shop(), queues: { charges: { bind: { orders: "order.*" } } } };
    for (const verdict of await Promise.all([stack.verdict(shop(null)), stack.verdict(renamed)])) {
      test.expect(verdict).toContain('"payments" would be deleted with 3 messages');
      test.expect(verdict).toContain('"payments.delay.1h" would be deleted with 2 messages');
      test.expect(verdict).toMatch(/"payments.parked" would be deleted with 1 message\. .*oncemq parked replay/);
    }
    test.expect(await stack.names()).toEqual(before);
  });

  it("refuses to remove a stream, whose messages it cannot count", async (test) => {
    const stack = await deployed(test, shop({ plain: true, type: "stream" }));
    test.expect(await stack.verdict(shop(null))).toContain("cannot be counted");
  });

  it("refuses to replace an exchange that has bindings, as switching its dedupe on or off would", async (test) => {
    const dedupe = { window: "1m", maxKeys: 1000 };
    const [plain, filtered] = await Promise.all([deployed(test, shop()), deployed(test, shop({}, { dedupe }))]);
    for (const orders of [{ type: "direct" }, { unroutable: "return" }, { dedupe }]) {
      test.expect(await plain.verdict(shop({}, orders))).toMatch(/Exchange "orders" would be deleted.*another name/);
    }
    test.expect(await filtered.verdict(shop())).toContain('Exchange "orders" would be deleted');
    test.expect(await filtered.verdict(shop({}, { dedupe, type: "direct" }))).toContain('"orders.routed" would be');
    test.expect(await filtered.verdict(shop({}, { dedupe: { ...dedupe, window: "1h" } }))).toBe("allowed");
  });

  it("refuses to remove an exchange that carries someone else's binding", async (test) => {
    const stack = await deployed(test, { exchanges: { orders: { type: "topic", unroutable: "return" } } });
    test.expect(await stack.verdict({})).toBe("allowed");
    await stack.addTheirs("orders");
    test.expect(await stack.verdict({})).toMatch(/to queue "theirs".*which this stack did not make/);
  });

  it("refuses to rename the vhost, and counts other people's queues only when they would go too", async (test) => {
    const [full, bare] = await Promise.all([deployed(test, shop()), deployed(test, {})]);
    for (const keepVhost of [true, false]) {
      test
        .expect(await full.verdict({ ...shop(), vhost: "absent" }, { keepVhost }))
        .toMatch(/Renaming the vhost.*3 queues/);
    }
    await bare.addTheirs("amq.topic");
    test.expect(await bare.verdict({ vhost: "absent" }, { keepVhost: true })).toBe("allowed");
    test.expect(await bare.verdict({ vhost: "absent" })).toContain("Renaming the vhost");
  });

  it("lets a first update adopt what is as declared, and reports what is not", async (test) => {
    const stack = await deployed(test, shop());
    const first = { deployed: NOTHING };
    test.expect(await stack.verdict(shop(), first)).toBe("allowed");
    test
      .expect(await stack.verdict(shop({ dedupe: true }), first))
      .toMatch(/"payments" is already on the broker, and differs: x-message-dedup/);
    test
      .expect(await stack.verdict(shop({}, { type: "direct" }), first))
      .toContain('"orders" is already on the broker');
  });

  it("refuses when the broker is as declared and the state is not, as Pulumi goes by the state", async (test) => {
    const stack = await deployed(test, shop());
    const verdict = await stack.verdict(shop(), {
      deployed: stack.objects(shop({ dedupe: true }, { type: "direct" })),
    });
    test.expect(verdict).toMatch(/Queue "payments" is as declared, but the stack's state is behind/);
    test.expect(verdict).toMatch(/Exchange "orders" is as declared, but the stack's state is behind/);
  });

  it("refuses any update while a migration runs or is unfinished", async (test) => {
    const stack = await deployed(test, shop());
    const channel = await stack.channel();
    await channel.assertQueue(holdingQueue("payments"));
    test.expect(await stack.verdict(shop())).toContain("was cut short. Finish it: oncemq migrate payments");
    test.expect(await stack.verdict(shop(null), { beforeMigration: true })).toContain("was cut short");
    await channel.assertQueue(migrationLock("payments"), { exclusive: true, durable: false });
    test.expect(await stack.verdict(shop())).toContain("is running");
  });
});

describe.concurrent("a change to a quorum queue's dedupe", () => {
  const quorum = (window?: string) => shop({ type: "quorum", ...(window && { dedupe: { window, maxKeys: 1000 } }) });

  it.for([
    ["adding it", undefined, "1m", ["before", "overlap", "overlap", "after"]],
    ["changing it", "1m", "1h", ["before", "overlap", "after"]],
    ["removing it", "1m", undefined, ["before", "overlap", "overlap", "after", "after"]],
  ] as const)("is allowed with messages queued, and %s loses none", async ([, from, to, stored], test) => {
    const stack = await deployed(test, quorum(from));
    await stack.send("orders", "order.paid", ["before"]);
    test.expect(await stack.verdict(quorum(to))).toBe("allowed");
    await stack.deploy(quorum(to));
    await stack.send("orders", "order.paid", ["overlap"]);
    await stack.retire(quorum(to));
    await stack.send("orders", "order.paid", ["after", "after", ...(from && to ? ["before"] : [])]);
    test.expect(idsOf(await stack.drain("payments"))).toEqual(stored);
  });

  it("keeps the new way alone when another deletion fails, and the old one comes back with the old topology", async (test) => {
    const old = { plain: true, bind: { orders: "old" } };
    const before = { ...quorum("1m"), queues: { ...quorum("1m").queues, old } };
    const stack = await deployed(test, before);
    await stack.deploy(quorum());
    await stack.send("orders", "old", ["late"]);
    await test.expect(stack.retire(quorum(), 100)).rejects.toThrow("deleted nothing");
    await stack.send("orders", "order.paid", ["once"]);
    test.expect(await stack.ready("payments")).toBe(1);
    await stack.retire(before);
    test.expect((await stack.names()).join()).toContain('from "orders" to queue "payments.gate.60000.1000"');
  });

  it("is refused where it would strand someone else's binding or gate", async (test) => {
    const stack = await deployed(test, quorum("1m"));
    const { management, vhost } = stack;
    const ends = { source: "amq.topic", destination: "payments.gate.60000.1000", destination_type: "queue" } as const;
    await bind(management, { vhost, ...ends, routing_key: "#", arguments: {} });
    test.expect(await stack.verdict(quorum("1h"))).toContain("which this stack did not make");
    const theirs = { durable: true, arguments: gateArguments("payments", 5, 5) };
    await management.put(api`queues/${vhost}/payments.theirs`, theirs);
    test.expect(await stack.verdict(shop(null))).toContain('would leave the gate "payments.theirs" without a target');
  });

  it("can take over from a dedup exchange, which is told how to stop without being replaced", async (test) => {
    const dedupe = { window: "1m", maxKeys: 1000 };
    const stack = await deployed(test, shop({ type: "quorum" }, { dedupe }));
    test.expect(await stack.verdict(shop({ type: "quorum", dedupe }))).toContain("Set `keepRouter: true`");
    test.expect(await stack.verdict(shop({ type: "quorum", dedupe }, { keepRouter: true }))).toBe("allowed");
  });

  it("stops an update on a broker that has no gates, and names the setting", async (test) => {
    const { management, objects } = await openVhost(test.onTestFinished, await sharedBroker("none"));
    const change = { declared: objects(quorum("1m")), deployed: NOTHING };
    const checked = preflight(management, change, { nodes: undefined, preview: true, stack: "staging" });
    await test.expect(checked).rejects.toThrow("Set `plugin: bundled` under oncemq:rabbitmq");
  });
});

describe.concurrent("the step before Pulumi's deletions", () => {
  it("unbinds an empty queue, so that nothing can reach it any more", async (test) => {
    const stack = await deployed(test, shop());
    await stack.retire(shop(null));
    await stack.send("orders", "order.paid", ["late"]);
    test.expect(await stack.ready("payments")).toBe(0);
    test.expect(idsOf(await stack.drain("oncemq.unroutable"))).toEqual(["late"]);
  });

  it("stops the deletions and binds the queue again when a message came after the guard's look", async (test) => {
    const stack = await deployed(test, shop({ type: "quorum" }));
    const before = await stack.names();
    await stack.send("orders", "order.paid", ["late"]);
    await (await stack.channel()).get("payments");
    await test.expect(stack.retire(shop(null), 1000)).rejects.toThrow('deleted nothing, because "payments" did not');
    test.expect(await stack.names()).toEqual(before);
  });

  it("binds a queue again that an interrupted update unbound, when it stays after all", async (test) => {
    const stack = await deployed(test, shop());
    const before = await stack.names();
    await stack.retire(shop(null));
    await stack.retire(shop());
    test.expect(await stack.names()).toEqual(before);
  });

  it("sends the retries that wait in a delay queue which leaves to their work queue", async (test) => {
    const stack = await deployed(test, shop({ dedupe: true, retry: ["1h"] }));
    await stack.send("payments.retry", "delay.1h", ids(450));
    await stack.retire(shop({ dedupe: true, retry: ["1s"] }));
    test.expect(idsOf(await stack.drain("payments")).sort()).toEqual(ids(450).sort());
  });

  it("keeps a delay queue whose retries the work queue has no room for", async (test) => {
    const stack = await deployed(test, shop({ maxLength: 2, retry: ["1h"] }));
    await stack.send("payments.retry", "delay.1h", ids(5));
    await test.expect(stack.retire(shop({ maxLength: 2 }), 1000)).rejects.toThrow('"payments.delay.1h" did not');
  });

  it("makes a publish to a dedup exchange that leaves fail, where it would be taken for a duplicate", async (test) => {
    const stack = await deployed(test, shop({}, { dedupe: { window: "1m", maxKeys: 1000 } }));
    await stack.retire({ exchanges: { other: { type: "topic" } }, queues: { payments: {} } });
    await test.expect(stack.send("orders", "order.paid", ["late"])).rejects.toThrow();
  });
});
