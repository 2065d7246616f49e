import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { connect, inbox } from "../../../consumer-kit/index.ts";
import type { Environment } from "../../../infra/base/environment.ts";
import { retry } from "../../../infra/base/wait.ts";
import { withMysql } from "../../../operations/support/clients.ts";

let runs = 0;

/**
 * Publishes every message twice along each route, and consumes through the inbox, before, during and after `change`.
 * Then checks that each took effect once. `routes` gives each queue's exchange, and its name is its routing key.
 */
export async function underTraffic(env: Environment, routes: Record<string, string>, change: () => Promise<unknown>) {
  const table = `effects_${++runs}`;
  await withMysql(env, (db) => db.query("CREATE TABLE ?? (id VARCHAR(80))", [table]));
  const kit = await connect({ env });
  kit.on("error", () => undefined);
  const sent: string[] = [];
  let running = true;

  async function publish(queue: string, exchange: string) {
    for (let count = 0; running; count++) {
      const messageId = `${queue}-${runs}-${count}`;
      // A classic queue refuses messages while its node restarts.
      const send = () => retry(() => kit.publish(exchange, queue, {}, { messageId }), { timeoutMs: 240_000 });
      await send().then(send);
      sent.push(messageId);
      await sleep(40);
    }
  }
  async function flowing() {
    const start = sent.length;
    for (const queue of Object.keys(routes)) {
      await expect.poll(() => sent.slice(start).filter((id) => id.startsWith(queue)).length).toBeGreaterThan(10);
    }
  }

  try {
    for (const queue of Object.keys(routes)) {
      await kit.consume(queue, { guard: inbox() }, async ({ messageId }, { tx }) => {
        await tx.query("INSERT INTO ?? VALUES (?)", [table, messageId]);
      });
    }
    const publishers = Promise.all(Object.entries(routes).map(([queue, exchange]) => publish(queue, exchange)));
    await Promise.race([publishers, flowing().then(change).then(flowing)]).finally(() => (running = false));
    await publishers;
    const effects = () => withMysql(env, async (db) => (await db.query<any[]>("SELECT id FROM ??", [table]))[0]);
    await expect.poll(async () => (await effects()).map(({ id }) => id).sort()).toEqual(sent.sort());
    console.log(`${sent.length} messages took effect once.`);
  } finally {
    await kit.close();
  }
}
