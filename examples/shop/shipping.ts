// Packs one parcel for each invoice, and an account's parcels in the order of its invoices.
import { int, mysqlTable, serial, varchar } from "drizzle-orm/mysql-core";
import { drizzle } from "drizzle-orm/mysql2";
import { createPool } from "mysql2/promise";
import { connect, fromDrizzle, inbox } from "oncemq/consumer-kit";
import { runUntilStopped } from "../service.ts";
import { invoiceIssued } from "./messages.ts";

const parcels = mysqlTable("parcels", {
  id: serial(),
  account: varchar({ length: 64 }).notNull(),
  invoice: int().notNull(),
  orderId: varchar("order_id", { length: 64 }).notNull(),
});

const pool = createPool(process.env.MYSQL_URL ?? "");
const db = drizzle(pool);
await db.execute(`CREATE TABLE IF NOT EXISTS parcels (
  id SERIAL PRIMARY KEY, account VARCHAR(64) NOT NULL, invoice INT NOT NULL, order_id VARCHAR(64) NOT NULL
)`);

const kit = await connect({ database: fromDrizzle(db) });
runUntilStopped(kit, () => pool.end());

await kit.consume(
  "shipments",
  { guard: inbox(), schema: invoiceIssued, orderBy: (m) => m.body.account },
  async ({ body: { account, number, orderId } }, { tx }) => {
    await tx.insert(parcels).values({ account, invoice: number, orderId });
  },
);
