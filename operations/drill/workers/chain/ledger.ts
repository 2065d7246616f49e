/** The second service. It posts each transfer to its account, and publishes the new balance from its handler. */
import { randomInt } from "node:crypto";
import type { OutboxPublish } from "../../../../consumer-kit/core/publish-options.ts";
import type { Transaction } from "../../../../consumer-kit/index.ts";
import { type Payment, TRANSFERS, type Update, UPDATES } from "../../chain/workload.ts";
import { serve } from "../inside.ts";
import { batches, consume, IDLE_TIMEOUT_MS, openService, protections } from "./service.ts";
import { inTransaction } from "./transaction.ts";

interface Context {
  tx: Pick<Transaction, "query">;
  publish: OutboxPublish;
}

interface Account {
  id: number;
  version: number;
  balance: number;
}

const kit = await openService({ relay: protections.outbox });

async function post(payments: Payment[], { tx, publish }: Context): Promise<void> {
  const [rows] = await tx.query("SELECT id, version, balance FROM accounts WHERE id IN (?) ORDER BY id FOR UPDATE", [
    payments.map(({ account }) => account),
  ]);
  const accounts = new Map((rows as Account[]).map((account) => [account.id, account]));
  const updates = payments.map(({ id, account, amount, failsIn }): Update => {
    const state = accounts.get(account) as Account;
    const [version, balance] = [++state.version, (state.balance += amount)];
    return { transfer: id, posting: randomInt(2 ** 48 - 1), account, version, balance, failsIn };
  });
  await tx.query("REPLACE INTO accounts (id, version, balance) VALUES ?", [
    [...accounts.values()].map(({ id, version, balance }) => [id, version, balance]),
  ]);
  await tx.query("INSERT INTO postings (transfer, posting) VALUES ?", [
    updates.map(({ transfer, posting }) => [transfer, posting]),
  ]);
  await Promise.all(updates.map((update) => announce(update, publish)));
}

function announce(update: Update, publish: OutboxPublish): Promise<unknown> {
  const messageId = `${update.transfer}:${update.posting}`;
  // The other usual recipe: a publish before the commit stays published when the transaction is rolled back.
  if (!protections.outbox) return kit.publish(UPDATES, UPDATES, update, { messageId });
  return publish(UPDATES, UPDATES, update, { messageId, orderKey: protections.order ? update.account : undefined });
}

await consume(kit, {
  service: "ledger",
  queue: TRANSFERS,
  // Single messages cost ten times as much, so that process takes a small share.
  prefetch: batches ? undefined : 8,
  write: post,
  transaction: (work) =>
    inTransaction(async (tx) => {
      await tx.query("SET SESSION wait_timeout = ?", [IDLE_TIMEOUT_MS / 1000]);
      await work({ tx, publish: (...args) => kit.outbox.add(tx, ...args) });
    }),
});
await serve(kit);
