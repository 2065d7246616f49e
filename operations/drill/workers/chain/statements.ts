/** The third service. It applies each account's updates in order, through Drizzle. */
import { bigint, int, mysqlTable } from "drizzle-orm/mysql-core";
import { drizzle } from "drizzle-orm/mysql2";
import { type Consumer, fromDrizzle } from "../../../../consumer-kit/index.ts";
import { type Update, UPDATES } from "../../chain/workload.ts";
import { pool, serve } from "../inside.ts";
import { consume, openService, protections } from "./service.ts";

const updates = mysqlTable("updates", {
  transfer: int(),
  posting: bigint({ mode: "number" }),
  account: int(),
  version: int(),
  balance: bigint({ mode: "number" }),
});

const db = drizzle(pool);
const kit = await openService({ database: fromDrizzle(db) });

function subscribe(): Promise<Consumer> {
  return consume<Update, { tx: Pick<typeof db, "insert"> }>(kit, {
    service: "statements",
    queue: UPDATES,
    orderBy: protections.order ? ({ body }) => body.account : undefined,
    write: (bodies, { tx }) => tx.insert(updates).values(bodies),
    transaction: (work) => db.transaction((tx) => work({ tx })),
  });
}

/** The other process becomes the active consumer, as in a rolling restart. */
async function handOver(active: Consumer): Promise<Consumer> {
  await active.close();
  return subscribe().catch((error: unknown) => {
    if (process.stdin.readableEnded) return active; // The drill has ended, and the kit is closed.
    throw error;
  });
}

let consumer = Promise.resolve(await subscribe());
await serve(kit, ({ is }) => is === "hand over" && void (consumer = consumer.then(handOver)));
