/** A worker's end of the protocol. */
import { subscribe } from "node:diagnostics_channel";
import { writeFileSync } from "node:fs";
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { createPool } from "mysql2/promise";
import { connect, type ConnectOptions, type Kit } from "../../../consumer-kit/index.ts";
import { retry } from "../../../infra/base/wait.ts";
import { type Moment, type News, type Order, REPORT_FD, type Strike } from "./protocol.ts";

const sockets = new Set<Socket>();
subscribe("net.client.socket", (message) => {
  const { socket } = message as { socket: Socket };
  sockets.add(socket.once("close", () => sockets.delete(socket)));
});

/** For the writes that no guard brings a transaction for. It connects on first use. */
export const pool = createPool({ uri: process.env.MYSQL_URL });

let unsent: News[] = [];
let armed: Strike | undefined;
/** What a handler waits for before it starts. */
export let stall = Promise.resolve();

export function report(news: News): void {
  if (unsent.push(news) === 1) setImmediate(flush);
}

function flush(): void {
  if (unsent.length > 0) writeFileSync(REPORT_FD, `${JSON.stringify(unsent)}\n`);
  unsent = [];
}

/** Carries out a strike that waits for this moment. A signal from outside would seldom hit the narrow ones. */
export function reach(moment: Moment): void {
  if (armed?.moment !== moment) return;
  const { by } = armed;
  armed = undefined;
  report({ is: "struck", at: Date.now() });
  flush();
  if (by !== "cut") return void process.kill(process.pid, by);
  if (sockets.size === 0) throw new Error("There is no connection to cut.");
  for (const socket of sockets) socket.destroy(Object.assign(new Error("read ECONNRESET"), { code: "ECONNRESET" }));
}

export async function openKit(options?: Pick<ConnectOptions, "relay" | "database">): Promise<Kit> {
  // A stack with one broker node may have it down just now.
  const kit = await retry(() => connect(options), { timeoutMs: 120_000 });
  for (const expected of ["problem", "storeError"] as const) kit.on(expected, () => undefined);
  kit.on("outcome", (outcome) => {
    // Every message id starts with its transfer's number.
    const transfer = parseInt(outcome.messageId as string);
    if (outcome.status === "retried") report({ is: "retried" });
    if (outcome.status === "duplicate") report({ is: "settled", transfer, stoppedBy: outcome.layer });
    if (outcome.status !== "processed") return;
    report({ is: "settled", transfer });
    reach("before the ack");
  });
  return kit;
}

/** Obeys the drill until it closes our standard input, as it also does by dying. */
export async function serve(kit: Kit, obey?: (order: Order) => void): Promise<void> {
  report({ is: "ready" });
  for await (const line of createInterface({ input: process.stdin })) {
    const order = JSON.parse(line) as Order;
    if (order.is === "strike") armed = order;
    else if (order.is === "stall") stall = sleep(order.ms);
    else obey?.(order);
  }
  await kit.close({ timeoutMs: 5000 });
  await pool.end();
}
