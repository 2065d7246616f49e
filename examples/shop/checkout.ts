// POST /orders. The order and its message commit together, or neither does.
import { createServer, type IncomingMessage } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { int, mysqlTable, varchar } from "drizzle-orm/mysql-core";
import { drizzle } from "drizzle-orm/mysql2";
import { createPool } from "mysql2/promise";
import { connect, fromDrizzle } from "oncemq/consumer-kit";
import { runUntilStopped } from "../service.ts";
import { orderPlaced } from "./messages.ts";

const orders = mysqlTable("orders", {
  id: varchar({ length: 64 }).primaryKey(),
  account: varchar({ length: 64 }).notNull(),
  cents: int().notNull(),
});

const pool = createPool(process.env.MYSQL_URL ?? "");
const db = drizzle(pool);
await db.execute(`CREATE TABLE IF NOT EXISTS orders (
  id VARCHAR(64) PRIMARY KEY, account VARCHAR(64) NOT NULL, cents INT NOT NULL
)`);

const kit = await connect({ database: fromDrizzle(db) });

/** Returns the HTTP status. */
async function placeOrder(request: IncomingMessage): Promise<number> {
  if (request.method !== "POST" || request.url !== "/orders") return 404;
  const { data: order } = orderPlaced.safeParse(await json(request).catch(() => undefined));
  if (!order) return 400;
  return db.transaction(async (tx) => {
    // The client chooses the id, so a request that it repeats adds no second order.
    const [{ affectedRows }] = await tx.insert(orders).ignore().values(order);
    if (affectedRows === 0) return 200;
    await kit.outbox.add(tx, "orders", "order.placed", order, { orderKey: order.account });
    return 201;
  });
}

const server = createServer((request, response) => {
  placeOrder(request).then(
    (status) => response.writeHead(status).end(),
    (error: unknown) => {
      console.error(error);
      response.writeHead(503).end();
    },
  );
});
server.listen(Number(process.env.PORT ?? 3000), "127.0.0.1", () => {
  console.log(`listening on http://127.0.0.1:${(server.address() as AddressInfo).port}`);
});

runUntilStopped(kit, async () => {
  await new Promise((resolve) => server.close(resolve));
  await pool.end();
});
