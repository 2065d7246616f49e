/** The first service. It commits each transfer with an outbox row, in a transaction of its own. */
import type { PoolConnection } from "mysql2/promise";
import { retry } from "../../../../infra/base/wait.ts";
import { type Commit, type Payment, TRANSFERS } from "../../chain/workload.ts";
import { reach, report, serve } from "../inside.ts";
import { openService, protections } from "./service.ts";
import { inTransaction } from "./transaction.ts";

const kit = await openService({ relay: protections.outbox });

async function write(tx: PoolConnection, { payments, issuedAt }: Commit): Promise<void> {
  const rows = payments.map(({ id, account, amount, failsIn }) => [id, account, amount, Boolean(failsIn), issuedAt]);
  await tx.query("INSERT INTO transfers (id, account, amount, fails_once, issued_at) VALUES ?", [rows]);
  if (!protections.outbox) return;
  for (const payment of payments) {
    await kit.outbox.add(tx, TRANSFERS, TRANSFERS, payment, { messageId: String(payment.id) });
  }
}

/** The usual recipe, here to be caught out: a crash between the commit and this publish loses the message. */
function publishAfterCommit(payment: Payment): Promise<unknown> {
  const options = { messageId: String(payment.id) };
  return retry(() => kit.publish(TRANSFERS, TRANSFERS, payment, options), { timeoutMs: Infinity });
}

async function commit(order: Commit): Promise<void> {
  const { ticket, rollBack, payments } = order;
  try {
    await inTransaction((tx) => write(tx, order), rollBack ? "rollback" : "commit");
  } catch {
    return report({ is: "refused", ticket });
  }
  if (!rollBack) {
    reach("before a confirm is noted");
    if (!protections.outbox) await Promise.all(payments.map(publishAfterCommit));
  }
  report({ is: "accepted", ticket });
}

await serve(kit, (order) => order.is === "commit" && void commit(order));
