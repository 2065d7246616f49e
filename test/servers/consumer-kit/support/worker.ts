/** A consumer process that can kill or stop itself at a chosen step. It prints its events as JSON lines. */
import { writeSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { createPool } from "mysql2/promise";
import { cache, chain, connect, type Guard, inbox, redisGuard } from "../../../../consumer-kit/index.ts";

export type Step = "claimed" | "effect" | "committed" | "recorded" | "copied";
export interface Orders {
  queue: string;
  guard: "redis" | "inbox" | "redis-inbox" | "layered";
  killAt?: Step;
  stopAt?: Step;
  fail?: boolean;
  handlerMs?: number;
  leaseMs?: number;
  prefetch?: number;
}

const orders: Orders = JSON.parse(process.argv[2]!);
const say = (event: object) => writeSync(1, `${JSON.stringify(event)}\n`);

function reach(step: Step) {
  if (step === orders.killAt) process.kill(process.pid, "SIGKILL");
  if (step !== orders.stopAt) return;
  orders.stopAt = undefined;
  say({ status: "stopping" });
  process.kill(process.pid, "SIGSTOP");
}

const steps: Guard = {
  assurance: "at-least-once",
  open: () => async (jobs, next) => {
    reach("claimed");
    await next(jobs, {});
    reach("committed");
  },
};
const redis = redisGuard({ leaseMs: orders.leaseMs ?? 2000 });
const guard: Guard<any> = {
  redis: chain(redis, steps),
  inbox: chain(steps, inbox()),
  "redis-inbox": chain(redis, steps, inbox()),
  layered: chain(cache(), redis, steps, inbox()),
}[orders.guard];

const pool = createPool(process.env.MYSQL_URL!);
const kit = await connect();
process.on("SIGTERM", () => void kit.close().then(() => pool.end()));
kit.on("leaseLost", () => say({ status: "lease-lost" }));
kit.on("storeError", () => say({ status: "store-error" }));
kit.on("problem", () => say({ status: "problem" }));
kit.on("outcome", (event) => {
  if (event.status === "processed") reach("recorded");
  if (event.status === "retried") reach("copied");
  say(event);
});
await kit.consume(orders.queue, { guard, prefetch: orders.prefetch ?? 20 }, async ({ messageId }, context) => {
  if (orders.fail) throw new Error("told to fail");
  await (context.tx ?? pool).execute("INSERT INTO effects (queue, id) VALUES (?, ?)", [orders.queue, messageId]);
  reach("effect");
  if (!orders.handlerMs) return;
  await sleep(orders.handlerMs, undefined, { signal: context.signal }).catch(() => {
    say({ status: "aborted", reason: context.signal.reason.name });
  });
});
say({ status: "ready" });
