import type { Sender, Transport } from "../broker/transport.ts";
import type { Answer } from "../broker/confirm-sender.ts";
import { failedCopyOf } from "../broker/copies.ts";
import type { FailureReason } from "../core/errors.ts";
import type { Outcome, Reporter } from "../core/events.ts";
import { failedAttempts } from "../core/headers.ts";
import type { RetryRoutes } from "../core/manifest.ts";
import { backoffMs, pause } from "../core/timing.ts";
import type { Received } from "./task.ts";

export type FailureRoutes = Pick<RetryRoutes, "exchange" | "delays" | "parkedKey">;

const RETRIED = new Set<FailureReason>(["handler-error", "timeout", "too-early"]);
const WINDOW = 1000;

/** Sends a failed message's copy to its next delay queue, or to the parked queue. */
export class RetryRouter {
  readonly #sender: Sender;
  readonly #routes: FailureRoutes;
  readonly #queue: string;
  readonly #reporter: Reporter;

  constructor(transport: Transport, routes: FailureRoutes, queue: string, reporter: Reporter) {
    this.#sender = transport.sender(WINDOW);
    this.#routes = routes;
    this.#queue = queue;
    this.#reporter = reporter;
  }

  /**
   * Resolves with the outcome once a copy is confirmed. Until then the original must stay unacknowledged, so this
   * keeps trying for as long as the delivery is ours, and resolves with nothing once it is not.
   */
  async move(
    { delivery, from }: Received,
    reason: FailureReason,
    error: Error,
    stopping: AbortSignal,
  ): Promise<Outcome | undefined> {
    const { exchange, delays, parkedKey } = this.#routes;
    const copy = failedCopyOf(delivery, reason, error);
    let delay = RETRIED.has(reason) ? delays[failedAttempts(delivery)] : undefined;
    for (let tries = 0; from.live; tries++) {
      const answer = await this.#sender.send({ exchange, routingKey: delay?.key ?? parkedKey, ...copy });
      if (answer.kind === "acked") {
        return delay
          ? { status: "retried", reason, error, delayMs: delay.delayMs }
          : { status: "parked", reason, error };
      }
      if (answer.kind === "returned" && delay) {
        delay = undefined; // The schedule has changed since this process started.
        continue;
      }
      if (stopping.aborted) break;
      const what = `A message of queue "${this.#queue}" is held, as it cannot be ${delay ? "retried" : "parked"}`;
      this.#reporter.problem(what, explain(answer));
      await pause(backoffMs(tries, 250, 5000), stopping);
    }
    return undefined;
  }

  close(): Promise<void> {
    return this.#sender.close();
  }
}

function explain(answer: Answer): Error | string {
  if (answer.kind === "returned") return "the parked queue is missing or unbound";
  if (answer.kind === "nacked") return "the broker refused its copy";
  return ("error" in answer && answer.error) || "the connection was lost";
}
