/** A consumer process with a badly behaved handler. It prints "ready", and then the label of each outcome. */
import { writeSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { createPool } from "mysql2/promise";
import { connect, type Guard, inbox, redisGuard, unguarded } from "../../../../../consumer-kit/index.ts";

export interface Behaviour {
  queue: string;
  guard: "inbox" | "redis" | "none";
  /** Where a message whose body is "poison" kills the process. */
  dies?: "in the handler" | "in the decoder";
  blocksMs?: number;
  /** Orders by the part of the message id before "-", takes a while, and fails some first attempts. */
  ordered?: boolean;
}

const { queue, guard, dies, blocksMs, ordered }: Behaviour = JSON.parse(process.argv[2]!);
const die = () => process.kill(process.pid, "SIGKILL");
const pool = createPool(process.env.MYSQL_URL!);
const kit = await connect();
process.on("SIGTERM", () => void kit.close().then(() => pool.end()));
kit.on("problem", () => {});
kit.on("leaseLost", () => writeSync(1, "lease-lost\n"));
kit.on("outcome", ({ status }) => writeSync(1, `${status}\n`));

await kit.consume(
  queue,
  {
    guard: { inbox, redis: () => redisGuard({ leaseMs: 2000 }), none: unguarded }[guard]() as Guard<any>,
    decode(content) {
      if (dies === "in the decoder" && content.includes("poison")) die();
      return JSON.parse(content.toString());
    },
    ...(ordered && { orderBy: (m) => m.messageId!.split("-")[0] }),
  },
  async ({ body, messageId, attempt }, { tx }) => {
    if (dies && body === "poison") die();
    if (body.delayMs) await sleep(body.delayMs);
    if (blocksMs) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, blocksMs);
    await (tx ?? pool).execute("INSERT INTO effects (queue, id) VALUES (?, ?)", [queue, messageId]);
    if (attempt <= body.failures) throw new Error("told to fail");
  },
);
writeSync(1, "ready\n");
