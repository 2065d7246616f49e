import type { Kit } from "oncemq/consumer-kit";

/** Prints what becomes of each delivery, and drains on Ctrl-C or SIGTERM. */
export function runUntilStopped<Tx>(kit: Kit<Tx>, afterwards?: () => Promise<void>): void {
  kit.on("outcome", (event) => {
    const detail = "layer" in event ? ` (${event.layer})` : "error" in event ? ` (${event.error.message})` : "";
    console.log(`${event.status} ${event.key ?? event.messageId}${detail}`);
  });
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => void kit.close().then(afterwards));
}
