/** The demo's billing service. Given a number, it dies after that many commits, before the last one's ack. */
import { writeSync } from "node:fs";
import { connect, inbox, type Transaction } from "../../consumer-kit/index.ts";
import type { Payment } from "./index.ts";

let commitsLeft = Number(process.argv[2] ?? Infinity);
const kit = await connect();

kit.on("outcome", ({ status, key }) => {
  // Written at once, as the process may be about to end.
  writeSync(process.stdout.fd, `${status} ${key}\n`);
  if (status === "processed" && --commitsLeft === 0) process.kill(process.pid, "SIGKILL");
});
// The demo closes our standard input when it is done, or when it dies.
process.stdin.on("end", () => void kit.close()).resume();

await kit.consume<Payment, { tx: Transaction }>(
  "payments",
  // One at a time, so that the kill catches exactly one payment between its commit and its ack.
  { guard: inbox(), prefetch: 1 },
  async ({ body }, { tx }) => {
    await tx.execute("UPDATE account SET balance = balance - ?", [body.amount]);
  },
);
