// What the commands that only need a stack's outputs print. The stack is a vhost, declared without Pulumi.
import { Command } from "commander";
import { expect, it, onTestFinished, vi } from "vitest";
import * as destroy from "../../../cli/destroy.ts";
import * as key from "../../../cli/key.ts";
import * as parked from "../../../cli/parked.ts";
import { openStack } from "../../../cli/stack-option.ts";
import * as status from "../../../cli/status.ts";
import { holdingQueue } from "../../../infra/change/markers.ts";
import { api } from "../../../infra/clients/management.ts";
import { verify } from "../../../operations/verify/index.ts";
import { sharedRedis } from "../../support/servers.ts";
import { ids, openVhost } from "../operations/support.ts";

vi.mock(import("../../../cli/stack-option.ts"), async (original) => ({ ...(await original()), openStack: vi.fn() }));

const topology = {
  exchanges: { orders: { type: "topic" } },
  queues: { payments: { bind: { orders: "#" }, retry: ["1h"] }, audit: { plain: true } },
};

/** payments has 3 ready, 1 unacknowledged, 2 retrying and 5 parked. Someone else's queue has 7. */
async function busyStack(target = "existing") {
  const [vhost, redis] = await Promise.all([openVhost(onTestFinished), sharedRedis()]);
  await vhost.deploy(topology);
  await vhost.management.put(api`queues/${vhost.vhost}/theirs`, { durable: true });
  await vhost.send("", "theirs", ids(7));
  await vhost.send("orders", "order.paid", ids(4));
  await vhost.send("payments.retry", "delay.1h", ids(2));
  await vhost.send("payments.retry", "parked", ids(5));
  const consumer = await vhost.channel();
  await consumer.prefetch(1);
  await new Promise((delivered) => void consumer.consume("payments", delivered));

  const outputs = async () => vhost.outputs(topology, { redis: redis.access });
  vi.mocked(openStack).mockResolvedValue({ name: "shop", target, findOutputs: outputs, reach: outputs } as any);
  return { ...vhost, redis };
}

async function oncemq(...args: string[]) {
  const program = new Command().exitOverride();
  for (const command of [destroy, key, parked, status]) command.register(program);
  const lines: string[] = [];
  const log = vi.spyOn(console, "log").mockImplementation((line) => lines.push(line));
  await program.parseAsync(args, { from: "user" }).catch((error) => lines.push(`Error: ${error.message}`));
  log.mockRestore();
  if (process.exitCode) lines.push(`Exit: ${process.exitCode}`);
  process.exitCode = undefined;
  return lines.join("\n");
}

it("status shows depths, consumers, parked counts, the Redis primary and drift, and fails on a missing queue", async () => {
  const stack = await busyStack();
  const healthy = await oncemq("status");
  expect(healthy).toMatch(/ready +unacked +consumers +retrying +parked\n +payments +3 +1 +1 +2 +5\n/);
  expect(healthy).toContain(`Redis primary: 127.0.0.1:${stack.redis.spec.ports[0]}`);
  expect(healthy).toMatch(/Drift\n +The queue "theirs" is on the broker, but is not declared.$/);

  await stack.management.delete(api`queues/${stack.vhost}/audit`);
  await stack.management.put(api`queues/${stack.vhost}/${holdingQueue("audit")}`, { durable: true });
  const broken = await oncemq("status");
  expect(broken).toContain("Down or missing, and not counted: audit");
  expect(broken).toContain("Finish it: oncemq migrate audit --stack shop");
  expect(broken).toMatch(/The queue "audit" is declared, but is not on the broker[^]*Exit: 1$/);
});

it.for([
  ["policies", { "max-length": 3 }, 'max-length 3 from policy "late"'],
  ["operator-policies", { "max-length-bytes": 9000 }, 'max-length-bytes 9000 from policy "late"'],
  ["policies", { "delivery-limit": 2 }, "delivery-limit 2"],
  ["policies", { "consumer-timeout": 60_000 }, "consumer-timeout 60000"],
] as const)("status and verify fail on a limit that appeared among the %s: %j", async ([kind, definition, said]) => {
  const vhost = await openVhost(onTestFinished);
  const input = { queues: { payments: { type: "quorum" } } };
  await vhost.deploy(input);
  const outputs = { ...vhost.outputs(input), plugin: "none" as const };
  vi.mocked(openStack).mockResolvedValue({ name: "shop", target: "existing", reach: async () => outputs } as any);
  const failures = async () => (await verify(outputs)).flatMap(({ passed, detail }) => (passed ? [] : detail));
  expect(await failures()).toEqual([]);

  await vhost.management.put(api`${kind}/${vhost.vhost}/late`, {
    pattern: "^payments$",
    "apply-to": "queues",
    definition,
  });
  expect(await oncemq("status")).toMatch(new RegExp(`The queue "payments" has the limit ${said}[^]*Exit: 1$`));
  expect(await failures()).toEqual([expect.stringContaining(said)]);
});

it("destroy counts the stack's messages and asks, and counts other people's when the broker goes too", async () => {
  await busyStack();
  expect(await oncemq("destroy")).toBe(
    "11 messages would be lost: 4 in payments, 2 in payments.delay.1h, 5 in payments.parked.\n" +
      "Error: This command asks for confirmation, but there is no terminal. Add --yes to confirm.",
  );
  await busyStack("local");
  expect(await oncemq("destroy")).toMatch(/7 in theirs of vhost day two.*\nError: .* there is no terminal/);
});

it("parked and key take their filters and flags from the command line", async () => {
  const stack = await busyStack();
  expect(await oncemq("parked", "list", "--id", "m1", "--id", "m3")).toMatch(
    /error\n +payments +m1 .*\n +payments +m3 .*$/,
  );
  expect(JSON.parse(await oncemq("parked", "show", "payments", "--limit", "1", "--format", "json"))).toMatchObject([
    { id: "m0", body: '{"id":"m0"}' },
  ]);
  expect(await oncemq("parked", "replay", "payments", "--body", "m4")).toBe("Replayed 1 message.");
  expect(await oncemq("parked", "purge", "payments")).toContain("Add --yes");
  expect(await oncemq("parked", "purge", "payments", "--before", "1h", "--yes")).toBe("Deleted 0 messages.");
  expect(await oncemq("parked", "purge", "payments", "--yes")).toBe("Deleted 4 messages.");

  expect(await oncemq("key", "show", "payments", "a", "b")).toContain(
    `Key "[\\"a\\",\\"b\\"]" of consumer "${stack.vhost}/payments"`,
  );
  expect(await oncemq("key", "forget", "payments", "a", "--consumer", "c")).toMatch(
    /consumer "c"[^]*nothing to forget/,
  );
  expect(await oncemq("key", "show", "paymnts", "a")).toContain('has no queue "paymnts"');
});
