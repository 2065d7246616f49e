// Order payment: the cache and Redis stop most duplicates cheaply, and the inbox stops all the others.
import { createPool, type ResultSetHeader } from "mysql2/promise";
import { connect, layered, PermanentError } from "oncemq/consumer-kit";
import { z } from "zod";
import { runUntilStopped } from "./service.ts";

const pool = createPool(process.env.MYSQL_URL ?? "");
await pool.query("CREATE TABLE IF NOT EXISTS accounts (id VARCHAR(64) PRIMARY KEY, cents BIGINT NOT NULL)");
await pool.query("INSERT IGNORE INTO accounts VALUES ('ada', 10000)");

const kit = await connect({ mysql: pool });
runUntilStopped(kit, () => pool.end());

const schema = z.object({ paymentId: z.string(), account: z.string(), cents: z.int().positive() });
await kit.consume("payments", { guard: layered(), schema, key: (m) => m.body.paymentId }, async ({ body }, { tx }) => {
  const [{ affectedRows }] = await tx.execute<ResultSetHeader>("UPDATE accounts SET cents = cents - ? WHERE id = ?", [
    body.cents,
    body.account,
  ]);
  if (affectedRows === 0) throw new PermanentError(`There is no account "${body.account}"`);
});
