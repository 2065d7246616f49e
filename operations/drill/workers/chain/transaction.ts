import type { PoolConnection } from "mysql2/promise";
import { retry } from "../../../../infra/base/wait.ts";
import { pool } from "../inside.ts";

/** Runs `work` in a transaction of the service's own. It waits for a MySQL that is down, but tries `work` only once. */
export async function inTransaction(
  work: (tx: PoolConnection) => Promise<void>,
  end: "commit" | "rollback" = "commit",
): Promise<void> {
  const tx = await retry(() => pool.getConnection(), { timeoutMs: 120_000 });
  try {
    await tx.beginTransaction();
    await work(tx);
    await tx[end]();
    tx.release();
  } catch (error) {
    tx.destroy();
    throw error;
  }
}
