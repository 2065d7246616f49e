// Numbers each account's invoices in the order of its orders. The inbox row, the invoice and the next message commit together.
import { eq } from "drizzle-orm";
import { int, mysqlTable, varchar } from "drizzle-orm/mysql-core";
import { drizzle } from "drizzle-orm/mysql2";
import { createPool } from "mysql2/promise";
import { connect, fromDrizzle, inbox } from "oncemq/consumer-kit";
import { runUntilStopped } from "../service.ts";
import { orderPlaced } from "./messages.ts";

const invoices = mysqlTable("invoices", {
  account: varchar({ length: 64 }).notNull(),
  number: int().notNull(),
  orderId: varchar("order_id", { length: 64 }).notNull(),
  cents: int().notNull(),
});

const pool = createPool(process.env.MYSQL_URL ?? "");
const db = drizzle(pool);
await db.execute(`CREATE TABLE IF NOT EXISTS invoices (
  account VARCHAR(64), number INT, order_id VARCHAR(64) NOT NULL, cents INT NOT NULL, PRIMARY KEY (account, number)
)`);

const kit = await connect({ database: fromDrizzle(db) });
runUntilStopped(kit, () => pool.end());

await kit.consume(
  "payments",
  { guard: inbox(), schema: orderPlaced, orderBy: (m) => m.body.account },
  async ({ body: { id: orderId, account, cents } }, { tx, publish }) => {
    const number = (await tx.$count(invoices, eq(invoices.account, account))) + 1;
    await tx.insert(invoices).values({ account, number, orderId, cents });
    await publish("invoices", "invoice.issued", { orderId, account, number }, { orderKey: account });
  },
);
