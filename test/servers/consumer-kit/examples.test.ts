import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import shop from "../../../examples/topology.ts";
import { scratchDir } from "../../support/servers.ts";
import { deployApps } from "./support/apps.ts";
import { runScript } from "./support/processes.ts";
import { openStack, tally } from "./support/stack.ts";

const stack = await openStack();
const { broker, use, rows, depth } = stack;
const { topology, envOf } = await deployApps(stack, shop);

const run = (name: string, env: Record<string, string>) =>
  runScript(new URL(`../../../examples/${name}.ts`, import.meta.url), env);

let published: Promise<unknown> | undefined;

/** Runs an example until it has settled `count` of checkout's messages, and counts its outcomes. */
async function consume(name: string, env: Record<string, string>, count: number) {
  const { child, lines, errors, ended } = run(name, env);
  expect(await (published ??= run("checkout", envOf("checkout")).ended)).toBe(0);
  const settled = () => lines.flatMap((line) => /^(processed|duplicate|stale|parked)\b/.exec(line)?.[1] ?? []);
  await expect.poll(() => settled().length).toBe(count);
  child.kill("SIGTERM");
  // Nothing on stderr: no warning from the kit, or from a client about the stack's URLs.
  expect([await ended, errors]).toEqual([0, []]);
  return { outcomes: tally(settled()), lines };
}

test("payments charges once, and parks the payment of an unknown account", async () => {
  const { outcomes } = await consume("payments", envOf("billing"), 3);
  expect(outcomes).toEqual({ processed: 1, duplicate: 1, parked: 1 });
  expect(await rows("SELECT * FROM accounts")).toEqual([{ id: "ada", cents: 7500 }]);
  expect([await depth("payments"), await depth("payments.parked")]).toEqual([0, 1]);
});

test("parcels applies each version once and in order, with no Redis", async () => {
  const { REDIS_SENTINELS, ...env } = envOf("shipping");
  expect((await consume("parcels", env, 4)).outcomes).toEqual({ processed: 3, stale: 1 });
  expect(await rows("SELECT version, history FROM parcels")).toEqual([
    { version: 3, history: ["packed", "shipped", "delivered"] },
  ]);
});

test("signups welcomes a member once, and makes up for an attempt that stopped halfway", async () => {
  const env = { ...envOf("members"), MAILBOXES: scratchDir("mailboxes") };
  const mailbox = join(env.MAILBOXES, "ada%40example.com");
  const state = async () => [await rows("SELECT points FROM members"), readFileSync(mailbox, "utf8")];
  expect((await consume("signups", env, 2)).outcomes).toEqual({ processed: 1, duplicate: 1 });
  expect(await state()).toEqual([[{ points: 100 }], "Welcome, Ada\n"]);

  await rows("UPDATE members SET points = 0, welcomed_at = NULL");
  writeFileSync(mailbox, "Welc");
  const checkout = await use(topology, "checkout", broker.spec.administrator).kit();
  await checkout.publish("accounts", "user.signed-up", { email: "ada@example.com", name: "Ada" });
  expect((await consume("signups", env, 1)).outcomes).toEqual({ processed: 1 });
  expect(await state()).toEqual([[{ points: 100 }], "Welcome, Ada\n"]);
});

test("logs prints a repeated line once, with neither Redis nor MySQL", async () => {
  const { REDIS_SENTINELS, MYSQL_URL, ...env } = envOf("auditing");
  const { lines } = await consume("logs", env, 3);
  expect(lines.filter((line) => line.startsWith("log: "))).toEqual([
    "log: 12:00:01 ada logged in",
    "log: 12:00:07 ada logged out",
  ]);
});
