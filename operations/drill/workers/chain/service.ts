/** What the chain's three services share. Their arguments: the protections as JSON, and a style. */
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import {
  type ConsumeOptions,
  type Consumer,
  type Guard,
  type Kit,
  layered,
  type Message,
  StoreError,
  unguarded,
} from "../../../../consumer-kit/index.ts";
import type { Payment, Protections, Service } from "../../chain/workload.ts";
import { openKit, reach, report, stall } from "../inside.ts";

export const protections = JSON.parse(process.argv[2] as string) as Protections;
export const batches = process.argv[3] === "batch";

const MEMORY_INTERVAL_MS = 3000;
/** With the default of two minutes, each vanished host would hold its accounts' row locks for that long. */
export const IDLE_TIMEOUT_MS = 10_000;
const BATCH_SIZE = 100;

/** Opens the kit, and tells the drill what it does and how much memory the process needs. */
export async function openService(options: Parameters<typeof openKit>[0]): Promise<Kit> {
  const kit = await openKit(options);
  setFlagsFromString("--expose-gc");
  const collectGarbage = runInNewContext("gc") as () => void;
  setInterval(() => {
    collectGarbage();
    const { heapUsed, rss } = process.memoryUsage();
    report({ is: "memory", memory: { heapBytes: heapUsed, rssBytes: rss, ageMs: Math.round(performance.now()) } });
  }, MEMORY_INTERVAL_MS).unref();

  kit.on("published", () => reach("before a row is deleted"));
  return kit;
}

interface Handler<Body, Context> extends Pick<ConsumeOptions<Body>, "orderBy" | "prefetch"> {
  service: Service;
  queue: string;
  write: (bodies: Body[], context: Context) => Promise<unknown>;
  /** Stands in for the guard's transaction when there is no guard. */
  transaction: (work: (context: Context) => Promise<void>) => Promise<void>;
}

const ON_PURPOSE = new Error("Failing on purpose");

export function consume<Body extends Pick<Payment, "failsIn">, Context>(
  kit: Kit,
  { service, queue, orderBy, prefetch, write, transaction }: Handler<Body, Context>,
): Promise<Consumer> {
  const guarded = protections.guard === "layered";
  const guard: Guard<object, Body> = guarded ? layered({ inbox: { idleTimeoutMs: IDLE_TIMEOUT_MS } }) : unguarded();

  async function handle(messages: Message<Body>[], given: object): Promise<void> {
    const work = async (context: Context): Promise<void> => {
      const bodies = messages.map(({ body }) => body);
      await write(bodies, context);
      if (messages.some(({ body, attempt }) => body.failsIn === service && attempt === 1)) throw ON_PURPOSE;
    };
    await stall;
    reach("before the write");
    if (guarded) await work(given as Context);
    else {
      await transaction(work).catch((error: unknown) => {
        throw error === ON_PURPOSE ? ON_PURPOSE : new StoreError("mysql", error);
      });
    }
    reach("after the write");
  }

  return batches
    ? kit.consumeBatch<Body>(queue, { guard, orderBy, prefetch, batchSize: BATCH_SIZE }, handle)
    : kit.consume<Body>(queue, { guard, orderBy, prefetch }, (message, context) => handle([message], context));
}
