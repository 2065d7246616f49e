import { describe, it, type TestContext, vi } from "vitest";
import { bind, bindingsTo } from "../../../../infra/clients/bindings.ts";
import { holdingQueue, migrationLock } from "../../../../infra/change/markers.ts";
import { drift } from "../../../../infra/change/drift.ts";
import { liveObjects } from "../../../../infra/clients/live.ts";
import { api } from "../../../../infra/clients/management.ts";
import { type Session, withLocks, withSession } from "../../../../operations/support/session.ts";
import { planMigration } from "../../../../operations/migrate/steps.ts";
import { sharedBroker } from "../../../support/servers.ts";
import { ids, idsOf, openVhost, traffic } from "../support.ts";

vi.setConfig({ maxConcurrency: 16 });

const shop = (payments: object) => ({
  exchanges: { orders: { type: "topic" } },
  queues: { payments: { bind: { orders: ["order.*", "refund.*"] }, ...payments } },
});
const retry = ["1s"];
const gated = { type: "quorum", dedupe: { window: "10m", maxKeys: 10_000 } };
const LINE = { exchange: "orders", queue: "payments", everyMs: 50 };

async function deployed(test: TestContext, before: object, plugin?: "community") {
  const vhost = await openVhost(test.onTestFinished, await sharedBroker(plugin));
  await vhost.deploy(shop(before));
  const session = <T>(work: (session: Session) => Promise<T>) => withSession(vhost.env({}), vhost.vhost, work);
  const plan = (open: Session, after: object, timeoutMs = 60_000) =>
    planMigration(open, vhost.objects(shop(after)), "payments", timeoutMs);
  return {
    ...vhost,
    session,
    plan,
    /** Takes the first `steps` steps of a migration, or all. */
    migrate: (after: object, { steps, timeoutMs }: { steps?: number; timeoutMs?: number } = {}) =>
      session(async (open) => {
        for (const step of (await plan(open, after, timeoutMs)).steps.slice(0, steps)) await step.run();
      }),
    /** Also shows anything that the migration left behind. */
    async expectDeclared(after: object) {
      test.expect(drift(vhost.objects(shop(after)), await liveObjects(vhost.management, vhost.vhost))).toEqual([]);
      test.expect(await vhost.management.get(api`policies/${vhost.vhost}`)).toEqual([]);
    },
  };
}

type Stack = Awaited<ReturnType<typeof deployed>>;

/** Runs `change` under the kit's traffic. Every publish must succeed and be handled, and none may go unrouted. */
async function underTraffic(test: TestContext, stack: Stack, before: object, change: () => Promise<unknown>) {
  const running = await traffic(stack, shop(before), LINE);
  await test.expect.poll(() => running.handled.size).toBeGreaterThan(0);
  await change();
  const { confirmed, failed } = await running.stop();
  test.expect(failed).toEqual([]);
  await test.expect.poll(() => running.missing(confirmed)).toEqual([]);
  test.expect(await stack.ready("oncemq.unroutable")).toBe(0);
  test.expect(await stack.ready("payments.parked")).toBe(0);
}

describe.concurrent("a migration", () => {
  it.for([
    ["switches deduplication on", {}, { dedupe: true }],
    ["switches deduplication off", { dedupe: true }, {}],
    ["takes a single active consumer's queue", { arguments: { "x-single-active-consumer": true } }, { type: "quorum" }],
    ["turns a dedup queue into a quorum queue with a gate", { dedupe: true }, gated],
    ["makes a queue behind a gate ordered", gated, { ...gated, ordered: true }],
    ["makes a queue ordered", { type: "quorum" }, { type: "quorum", ordered: true }],
    ["changes a quorum queue's arguments", { type: "quorum" }, { type: "quorum", maxLength: 100_000 }],
  ] as const)("%s while the kit publishes, consumes and retries", async ([, from, to], test) => {
    const [before, after] = [
      { retry, ...from },
      { retry, ...to },
    ];
    const stack = await deployed(test, before);
    await underTraffic(test, stack, before, () => stack.migrate(after));
    await stack.expectDeclared(after);
  });

  // Of the nine steps, the first leaves nothing behind.
  it.for([2, 3, 4, 5, 6, 7, 8])(
    "from dedup to quorum that stops after step %i is finished by the next",
    async (steps, test) => {
      const [before, after] = [
        { retry, dedupe: true },
        { retry, type: "quorum" },
      ];
      const stack = await deployed(test, before);
      await underTraffic(test, stack, before, async () => {
        await stack.migrate(after, { steps });
        test.expect(await stack.session((open) => stack.plan(open, after))).toMatchObject({ resumed: true });
        await stack.migrate(after);
      });
      await stack.expectDeclared(after);
    },
  );

  it.for([
    ["a dedup queue", { dedupe: true }, 6, ["order.*", "refund.*"]],
    ["a queue with a gate", gated, 5, ["gated", "order.*", "refund.*"]],
  ] as const)(
    "of %s that is cut short ends with the right bindings at the gate",
    async ([, before, steps, atGate], test) => {
      const stack = await deployed(test, before);
      const { management, vhost } = stack;
      const gate = "payments.gate.600000.10000";
      const theirs = { vhost, source: "amq.topic", destination_type: "queue", arguments: {} } as const;
      await bind(management, { ...theirs, destination: "payments", routing_key: "direct" });
      if (before === gated) await bind(management, { ...theirs, destination: gate, routing_key: "gated" });
      await stack.send("orders", "order.paid", ["queued"]);
      const after = { ...gated, maxLength: 100 };
      await stack.migrate(after, { steps });
      await stack.send("orders", "order.paid", ["held"]);
      await stack.migrate(after);

      const keys = async (queue: string) => (await bindingsTo(management, vhost, queue)).map((to) => to.routing_key);
      test.expect([(await keys(gate)).sort(), (await keys("payments")).sort()]).toEqual([atGate, ["direct", "ready"]]);
      await stack.send("orders", "order.paid", ["new", "new"]);
      test.expect(idsOf(await stack.drain("payments"))).toEqual(["queued", "held", "new"]);
    },
  );

  it("that is undone gives the bindings back to the gate", async (test) => {
    const stack = await deployed(test, gated);
    await stack.send("orders", "order.paid", ["slow"]);
    await (await stack.channel()).get("payments");
    await test.expect(stack.migrate({ dedupe: true }, { timeoutMs: 100 })).rejects.toThrow("was undone");
    await stack.expectDeclared(gated);
  });

  it("loses nothing when it dies in the middle of each move and each rebinding", async (test) => {
    const stack = await deployed(test, { dedupe: true });
    const [backlog, after] = [ids(1500), { type: "quorum" }];
    await stack.send("orders", "order.paid", backlog);
    const dieIn = (summary: RegExp, sabotage: (open: Session) => void) =>
      stack.session(async (open) => {
        for (const step of (await stack.plan(open, after)).steps) {
          if (summary.test(step.summary)) sabotage(open);
          await step.run();
        }
      });
    const beforeUnbinding = (open: Session) => {
      open.management.delete = () => Promise.reject(new Error("killed"));
    };
    const amidCopies = (open: Session) => {
      const create = open.connection.createConfirmChannel.bind(open.connection);
      open.connection.createConfirmChannel = async () => {
        const channel = await create();
        return channel.once("ack", () => (open.connection as any).connection.stream.destroy(new Error("killed")));
      };
    };
    await test.expect(dieIn(/^Bind it/, beforeUnbinding)).rejects.toThrow();
    await test.expect(dieIn(/^Move what/, amidCopies)).rejects.toThrow();
    await test.expect(dieIn(/^Bind "payments" again/, beforeUnbinding)).rejects.toThrow();
    await test.expect(dieIn(/^Move the held/, amidCopies)).rejects.toThrow();
    await stack.migrate(after);
    await stack.expectDeclared(after);

    const seen = new Set<string>();
    await (await stack.channel()).consume("payments", (m) => seen.add(m!.properties.messageId), { noAck: true });
    await test.expect.poll(() => backlog.filter((id) => !seen.has(id))).toEqual([]);
  });

  it("keeps a quiet backlog's order, properties and routing keys, and other people's bindings, under any policy", async (test) => {
    const stack = await deployed(test, { plain: true });
    const { management, vhost } = stack;
    const theirs = { source: "amq.headers", routing_key: "a/b ü", arguments: { "x-match": "any", size: 3 } };
    await bind(management, { vhost, destination: "payments", destination_type: "queue", ...theirs });
    const expiring = { pattern: "^oncemq", "apply-to": "queues", priority: 99, definition: { "message-ttl": 1 } };
    await management.put(api`policies/${vhost}/expiring`, expiring);
    await stack.send("orders", "order.paid", ids(600), { correlationId: "c", headers: { tenant: "t" } });

    await stack.migrate({ dedupe: true, keepRejects: true });
    const bindings = await bindingsTo(management, vhost, "payments");
    test.expect(bindings.map(({ routing_key: key }) => key).sort()).toEqual(["a/b ü", "order.*", "refund.*"]);
    test.expect(bindings).toContainEqual(test.expect.objectContaining(theirs));
    const moved = await stack.drain("payments");
    test.expect(idsOf(moved)).toEqual(ids(600));
    test.expect(moved[0]).toMatchObject({
      fields: { routingKey: "order.paid" },
      properties: { correlationId: "c", deliveryMode: 2, headers: { tenant: "t", "x-oncemq-exchange": "orders" } },
    });

    // The new queue deduplicates, and its dead letters have somewhere to go before the `up`.
    await test.expect(stack.send("orders", "order.paid", ["twice", "twice"])).rejects.toThrow("nacked");
    await test.expect.poll(() => stack.ready("payments.parked")).toBe(1);
  });

  it.for([
    ["a classic queue", {}, undefined],
    ["a quorum queue", { type: "quorum" }, undefined],
    ["a bounded queue, after an interruption,", { maxLength: 5000 }, 6],
  ] as const)(
    "makes %s ordered, and keeps the backlog ahead of newer messages",
    async ([, before, stopAfter], test) => {
      const stack = await deployed(test, before);
      const after = { ...before, ordered: true };
      const sent = ids(700);
      await stack.send("orders", "order.paid", sent);
      // More arrive after every step, wherever the bindings lead at that moment.
      for (const count of stopAfter ? [stopAfter, undefined] : [undefined]) {
        await stack.session(async (open) => {
          for (const step of (await stack.plan(open, after)).steps.slice(0, count)) {
            await step.run();
            const more = ids(40, `after${sent.length}-`);
            await stack.send("orders", "order.paid", more);
            sent.push(...more);
          }
        });
      }
      await stack.expectDeclared(after);
      const seen: string[] = [];
      await (await stack.channel()).consume("payments", (m) => seen.push(m!.properties.messageId), { noAck: true });
      await test.expect.poll(() => seen).toEqual(sent);
    },
  );

  it("waits for a consumer's unacknowledged message, and undoes itself when that takes too long", async (test) => {
    const stack = await deployed(test, { type: "quorum" });
    await stack.send("orders", "order.paid", ids(3));
    const slow = await stack.channel();
    await slow.get("payments");
    await test.expect(stack.migrate({}, { timeoutMs: 1000 })).rejects.toThrow(/1 message unacknowledged.*was undone/);
    await stack.expectDeclared({ type: "quorum" });
    await slow.close();
    await test.expect.poll(() => stack.ready("payments")).toBe(3);
  });

  it("keeps the held messages that a new limit has no room for, until it is run again", async (test) => {
    const stack = await deployed(test, {});
    const after = { arguments: { "x-max-length": 4 } };
    await stack.send("orders", "order.paid", ids(7));
    const { warnings } = await stack.session((open) => stack.plan(open, after));
    test.expect(warnings.join()).toContain("restart the publishers");
    await test.expect(stack.migrate(after, { timeoutMs: 1000 })).rejects.toThrow(/3 messages ready. They are safe/);
    const first = await stack.drain("payments");
    await stack.migrate(after);
    test.expect(idsOf([...first, ...(await stack.drain("payments"))])).toEqual(ids(7));
    await stack.expectDeclared(after);
  });

  it.for([
    ["a policy's length limit", {}, "^payments$", 4],
    ["a limit in bytes", { "x-max-length-bytes": 30 }, "^none$", 1],
  ] as const)(
    "does not push messages out of a queue that drops its oldest at %s",
    async ([, args, pattern, room], test) => {
      const stack = await deployed(test, { plain: true });
      await stack.send("orders", "order.paid", ids(7));
      const limit = { pattern, "apply-to": "queues", definition: { "max-length": 4 } };
      const after = { plain: true, arguments: { "x-max-priority": 2, ...args } };
      await stack.migrate(after, { steps: 5 });
      await stack.management.put(api`policies/${stack.vhost}/limit`, limit);
      await test.expect(stack.migrate(after, { timeoutMs: 1000 })).rejects.toThrow("They are safe");
      test
        .expect([await stack.ready("payments"), await stack.ready(holdingQueue("payments"))])
        .toEqual([room, 7 - room]);
    },
  );

  it("changes nothing when it cannot be made", async (test) => {
    const stack = await deployed(test, {});
    const refused = { type: "quorum", arguments: { "x-max-priority": 5 } };
    await test.expect(stack.migrate(refused)).rejects.toThrow(/refuses the new arguments.*x-max-priority/);
    await test.expect(stack.migrate({ plain: true, type: "stream" })).rejects.toThrow("cannot be migrated");
    await test
      .expect(stack.session((open) => planMigration(open, stack.objects(shop({})), "paymnts", 1)))
      .rejects.toThrow(/no queue "paymnts". It has: payments/);
    await stack.expectDeclared({});

    const limit = { pattern: "holding", "apply-to": "queues", definition: { "message-ttl": 1000 } };
    await stack.management.put(api`operator-policies/${stack.vhost}/limit`, limit);
    await test.expect(stack.migrate({ dedupe: true })).rejects.toThrow(/operator policy sets message-ttl.*undone/);
    await stack.management.put(api`operator-policies/${stack.vhost}/limit`, {
      ...limit,
      definition: { "delivery-limit": 2 },
    });
    await test.expect(stack.migrate({ dedupe: true })).rejects.toThrow(/operator policy sets delivery-limit.*undone/);
    await stack.expectDeclared({});
  });

  it("has a lock that one connection holds at a time, and that its death frees", async (test) => {
    const stack = await deployed(test, {});
    const locks = [migrationLock("payments"), migrationLock("ü".repeat(127))];
    const take = () => stack.session((open) => withLocks(open, locks, "busy", async () => "taken"));
    await stack.session((open) =>
      withLocks(open, locks, "busy", async () => {
        await test.expect(take()).rejects.toThrow("busy");
        (open.connection as any).connection.stream.destroy(new Error("killed"));
        test.expect(await take()).toBe("taken");
      }),
    );
    test.expect(holdingQueue("ü".repeat(127))).toHaveLength(79);
  });

  it.skipIf(!process.env.ONCEMQ_COMMUNITY_PLUGIN)(
    "works on the community plugin (needs ONCEMQ_COMMUNITY_PLUGIN)",
    async (test) => {
      const before = { retry, dedupe: true };
      const after = { ...before, arguments: { "x-max-priority": 2 } };
      const stack = await deployed(test, before, "community");
      await underTraffic(test, stack, before, () => stack.migrate(after));
      await stack.expectDeclared(after);
    },
  );
});
