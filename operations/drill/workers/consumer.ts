/** A consumer process, which writes the transfers of both routes to the ledger. Arguments: a guard, and a style. */
import {
  type Guard,
  layered,
  type Message,
  redisGuard,
  StoreError,
  type Transaction,
  unguarded,
} from "../../../consumer-kit/index.ts";
import { writeEntries } from "../ledger/table.ts";
import type { GuardName } from "../options.ts";
import { ROUTES, type Transfer } from "../ledger/workload.ts";
import { openKit, pool, reach, report, serve, stall } from "./inside.ts";
import { setnx } from "./setnx.ts";

type Context = { tx?: Transaction };

const [guardName, style] = process.argv.slice(2) as [GuardName, "single" | "batch"];
/** Outlasts a freeze. With the default of two minutes, each vanished host would hold its inbox rows for that long. */
const inbox = { idleTimeoutMs: 20_000 };
const guard: Guard<Context, Transfer> = { layered: layered({ inbox }), redis: redisGuard(), none: unguarded(), setnx }[
  guardName
];

async function handle(messages: Message<Transfer>[], { tx }: Context): Promise<void> {
  if (messages.some(({ body, attempt }) => body.failsOnce && attempt === 1)) throw new Error("Failing on purpose");
  const transfers = messages.map(({ body }) => body);
  await stall;
  reach("before the write");
  await (tx ? writeEntries(tx, transfers) : writeAlone(transfers));
  reach("after the write");
}

async function writeAlone(transfers: Transfer[]): Promise<void> {
  const outage = (cause: unknown): never => {
    throw new StoreError("mysql", cause);
  };
  const connection = await pool.getConnection().catch(outage);
  try {
    await writeEntries(connection, transfers);
    connection.release();
  } catch (error) {
    connection.destroy();
    for (const { id } of transfers) report({ is: "doubt", transfer: id, cause: "unanswered-write" });
    outage(error);
  }
}

const kit = await openKit();
kit.on("leaseLost", ({ key }) => report({ is: "doubt", transfer: Number(key), cause: "lost-lease" }));
for (const { queue } of Object.values(ROUTES)) {
  await (style === "batch"
    ? kit.consumeBatch<Transfer, Context>(queue, { guard }, handle)
    : kit.consume<Transfer, Context>(queue, { guard }, (message, context) => handle([message], context)));
}
await serve(kit);
