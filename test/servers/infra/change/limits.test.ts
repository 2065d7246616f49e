import { expect, it, onTestFinished } from "vitest";
import { policiesAfter } from "../../../../infra/change/limits.ts";
import { api } from "../../../../infra/clients/management.ts";
import { planMigration } from "../../../../operations/migrate/steps.ts";
import { Parked } from "../../../../operations/parked/index.ts";
import { type Session, withSession } from "../../../../operations/support/session.ts";
import { ids, openVhost } from "../../operations/support.ts";

const limit = (length: number) => ({ pattern: "^payments$", definition: { "max-length": length } });

it("predicts the policies after an update, from the program, the state and the broker", async () => {
  const stack = await openVhost(onTestFinished);
  const deployed = await stack.deploy({ policies: { edited: limit(1), changed: limit(2), removed: limit(3) } });
  const declared = stack.objects({ policies: { edited: limit(1), changed: limit(20), added: limit(4) } });
  await stack.management.put(api`policies/${stack.vhost}/edited`, limit(10));
  await stack.management.put(api`policies/${stack.vhost}/theirs`, limit(5));
  const { policies } = await policiesAfter(stack.management, { declared, deployed });
  expect(Object.fromEntries(policies.map(({ name, definition }) => [name, definition["max-length"]]))).toEqual({
    edited: 10,
    changed: 20,
    added: 4,
    theirs: 5,
  });
});

/** A real broker whose management API answers as an older one: with this version, and no effective policy. */
async function olderBroker(version: string) {
  const stack = await openVhost(onTestFinished);
  const objects = await stack.deploy({ queues: { payments: {} } });
  await stack.send("payments.retry", "parked", ids(2));
  const session = <T>(work: (session: Session) => Promise<T>) =>
    withSession(stack.env({}), stack.vhost, (open) => {
      const send = open.management.send.bind(open.management);
      open.management.send = async (...request) => {
        const { text, ...rest } = await send(...request);
        const older = text.replace(/("rabbitmq_version":)"[^"]*"/, `$1"${version}"`);
        return { ...rest, text: older.replaceAll("effective_policy_definition", "absent") };
      };
      return work(open);
    });
  return { ...stack, session, list: () => session((open) => new Parked(open, objects, "payments").look({})) };
}

it("sees a policy's limit on a broker that does not report a queue's effective policy", async () => {
  const stack = await olderBroker("4.1.0");
  expect(await stack.list()).toBe(2);
  const policy = { pattern: "", "apply-to": "queues", definition: { "delivery-limit": 1 } };
  await stack.management.put(api`operator-policies/${stack.vhost}/limit`, policy);
  await expect(stack.list()).rejects.toThrow("A policy sets delivery-limit");

  const migration = stack.session(async (open) => {
    const { steps } = await planMigration(
      open,
      stack.objects({ queues: { payments: { dedupe: true } } }),
      "payments",
      1000,
    );
    for (const step of steps) await step.run();
  });
  await expect(migration).rejects.toThrow(/operator policy sets delivery-limit.*undone/);
});

it("does not go through a parked queue with the limit -1 on RabbitMQ 3", async () => {
  const stack = await olderBroker("3.13.7");
  await expect(stack.list()).rejects.toThrow('This broker applies a delivery-limit on "payments.parked"');
  expect(await stack.ready("payments.parked")).toBe(2);
});
