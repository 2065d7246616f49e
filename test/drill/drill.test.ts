/** The drill as a user runs it, on a full local stack. */
import { afterAll, beforeAll, expect, test } from "vitest";
import { LOOPBACK } from "../../infra/targets/local/ports.ts";
import { processesUnder } from "../../infra/supervisor/processes.ts";
import { redisCommand, primaryOf } from "../../infra/clients/redis-group.ts";
import { managementOf, withMysql } from "../../operations/support/clients.ts";
import { FAULT_KINDS } from "../../operations/drill/options.ts";
import type { Report } from "../../operations/drill/report.ts";
import { type Project, project } from "../support/project.ts";

const APP_RECORD = "oncemq:shop/payments:a-real-key";

let stack: Project;
let env: Record<string, string>;

async function redis<T>(...command: [string, ...string[]]) {
  const sentinel = { host: LOOPBACK, port: Number(env.REDIS_SENTINELS!.split(",")[0]!.split(":")[1]) };
  return redisCommand<T>(await primaryOf(sentinel, env.REDIS_SENTINEL_PASSWORD!), env.REDIS_PASSWORD!, ...command);
}

async function drill<Workload = "ledger">(...args: string[]) {
  const { exitCode, stdout, stderr, all } = await stack.oncemq(["drill", "--format", "json", ...args]);
  expect(stdout, all).not.toBe("");
  return { exitCode, stderr, all, report: JSON.parse(stdout) as Report & { workload: Workload } };
}

/** What a drill could have left behind or harmed. */
async function traces() {
  const vhosts = await managementOf(env).get<{ name: string }[]>("vhosts");
  const [databases] = await withMysql(env, (mysql) => mysql.query("SHOW DATABASES"));
  return {
    vhosts: vhosts.map(({ name }) => name).sort(),
    databases,
    records: await redis<string[]>("KEYS", "*"),
    workers: processesUnder(`${stack.dir}/.oncemq/servers/local/drill`),
  };
}
let before: Awaited<ReturnType<typeof traces>>;

beforeAll(async () => {
  stack = project({ topology: { vhost: "shop" }, settings: {} });
  await stack.ok("up", "--no-demo");
  env = await stack.env();
  await redis("SET", APP_RECORD, "c:");
  before = await traces();
});
afterAll(() => stack?.remove());

test("the default drill loses and repeats nothing through every kind of fault, and leaves no trace", async () => {
  const { exitCode, stderr, all, report } = await drill();
  console.log(`Seed ${report.seed}: ${report.accepted} transfers in ${report.durationMs} ms`);
  expect(report, all).toMatchObject({ passed: true, guard: "layered", lost: 0, duplicated: 0, broken: [] });
  expect(exitCode).toBe(0);
  expect(stderr).toContain(`seed ${report.seed}`);

  expect(report.accepted).toBeGreaterThanOrEqual(30_000);
  for (const { accepted } of Object.values(report.routes)) expect(accepted).toBeGreaterThan(3000);
  const kinds = FAULT_KINDS.filter((kind) => !kind.endsWith("-relay"));
  expect(report.faults.map(({ kind }) => kind).sort()).toEqual([...kinds, ...kinds].sort());
  expect(report.faults.filter(({ kind }) => kind === "kill-broker-node").map(({ target }) => target)).toEqual([
    expect.stringContaining("the dedup queue's node"),
    expect.stringContaining("the quorum queue's leader"),
  ]);
  for (const { inFlight, recoveryMs } of report.faults) expect(Math.min(inFlight, recoveryMs)).toBeGreaterThan(0);
  expect(Object.keys(report.stopped).sort()).toEqual(["cache", "dedup-exchange", "dedup-queue", "inbox", "redis"]);
  expect(report.retried).toBeGreaterThan(0);
  expect(await traces()).toEqual(before);
});

const THREE_KILLS = "--seed 1 --faults 3 --messages 2000 --only kill-consumer".split(" ");

test.each([
  ["none", "duplicated"],
  ["setnx", "lost"],
] as const)("with --guard %s the audit finds transfers %s, and fails", async (guard, harm) => {
  const { exitCode, report } = await drill("--guard", guard, ...THREE_KILLS);
  expect(report[harm]).toBeGreaterThan(0);
  expect({ exitCode, passed: report.passed }).toEqual({ exitCode: 1, passed: false });
});

const chain = (flags: string) => drill<"chain">("--workload", "chain", ...flags.split(" "));

test("the chain loses, repeats and reorders nothing through every kind of fault, and leaves no trace", async () => {
  const { exitCode, all, report } = await chain(`--faults ${FAULT_KINDS.length} --messages 10000`);
  console.log(`Seed ${report.seed}: ${report.accepted} transfers in ${report.durationMs} ms`);
  expect(report, all).toMatchObject({ lost: 0, duplicated: 0, outOfOrder: 0, rolledBackEffects: 0, broken: [] });
  expect(exitCode).toBe(0);
  expect(report.accepted).toBeGreaterThanOrEqual(10_000);
  expect(report.faults.map(({ kind }) => kind).sort()).toEqual(FAULT_KINDS.toSorted());
  expect(Math.min(report.rolledBack, report.retried, Object.keys(report.stopped).length)).toBeGreaterThan(0);
  expect(await traces()).toEqual(before);
});

test.each([
  ["--guard none", "kill-consumer", ["duplicated"]],
  ["--no-outbox", "kill-publisher", ["lost", "rolledBackEffects"]],
  ["--no-order", "flush-redis", ["outOfOrder"]],
] as const)("with %s and %s, the chain's audit finds %j", async (flag, fault, harms) => {
  const { exitCode, all, report } = await chain(`${flag} --seed 1 --faults 3 --messages 3000 --only ${fault}`);
  for (const harm of harms) expect(report[harm], all).toBeGreaterThan(0);
  expect({ exitCode, passed: report.passed }).toEqual({ exitCode: 1, passed: false });
});

test("Ctrl-C during a fault brings the server back and leaves no trace, and meanwhile up is refused", async () => {
  const running = stack.oncemq(["drill", "--only", "restart-mysql", "--faults", "100", "--messages", "100"]);
  const faults = running.iterable({ from: "stderr" });
  let refusal: string | undefined;
  for await (const line of faults) {
    if (!line.includes("restart-mysql") || running.killed) continue;
    if (refusal === undefined) refusal = (await stack.oncemq(["up"])).all;
    else running.kill("SIGINT");
  }
  const { exitCode, stderr } = await running;
  expect(refusal).toContain("Another oncemq command");
  expect({ exitCode, stderr }).toEqual({ exitCode: 2, stderr: expect.stringContaining("The drill was interrupted") });
  expect(await traces()).toEqual(before);
});
