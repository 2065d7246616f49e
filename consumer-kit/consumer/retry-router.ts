import type { Answer } from "../broker/confirm-sender.ts";
import { copyOf, failedCopyOf } from "../broker/copies.ts";
import type { Sender, Transport } from "../broker/transport.ts";
import type { FailureReason } from "../core/errors.ts";
import type { Outcome, Reporter } from "../core/events.ts";
import { HEADERS } from "../core/headers.ts";
import { shortKey } from "../core/records.ts";
import { backoffMs, endsWithin, pause } from "../core/timing.ts";
import type { Delay, Plan } from "./options.ts";
import type { Task } from "./task.ts";

const WINDOW = 1000;
const RENEW_TIMEOUT_MS = 5000;

/** Publishes the copies of one consumer's messages: to a delay queue, to the parked queue, or back to the queue. */
export class RetryRouter {
  readonly #plan: Plan;
  readonly #transport: Transport;
  readonly #sender: Sender;
  readonly #reporter: Reporter;
  readonly #stopping: AbortSignal;

  constructor(plan: Plan, transport: Transport, reporter: Reporter, stopping: AbortSignal) {
    this.#plan = plan;
    this.#transport = transport;
    this.#sender = transport.sender(WINDOW);
    this.#reporter = reporter;
    this.#stopping = stopping;
  }

  /**
   * Sends a failed message to `delay`, or else parks it, and resolves once the copy is confirmed. The original must stay
   * unacknowledged until then. Resolves with nothing if the broker takes the original back or the consumer closes.
   */
  async move(task: Task, reason: FailureReason, error: Error, delay: Delay | undefined): Promise<Outcome | undefined> {
    const { queue, retry, key } = this.#plan;
    const copy = failedCopyOf(task.delivery, reason, error, {
      [HEADERS.attempts]: task.attempt,
      [HEADERS.key]: key && task.key ? shortKey(task.key) : undefined,
      [HEADERS.redelivered]: undefined,
    });
    for (let tries = 0; task.from.live; tries++) {
      const routingKey = delay?.key ?? retry.parkedKey;
      const answer = await this.#sender.send({ exchange: retry.exchange, routingKey, ...copy });
      if (answer.kind === "acked") {
        return delay
          ? { status: "retried", reason, error, delayMs: delay.delayMs }
          : { status: "parked", reason, error };
      }
      if (answer.kind === "returned" && delay) {
        delay = undefined; // The delay queue was removed after this process started.
        continue;
      }
      if (this.#stopping.aborted) break;
      const what = `A message of queue "${queue}" is held, as it cannot be ${delay ? "retried" : "parked"}`;
      this.#reporter.problem(what, explain(answer));
      await pause(backoffMs(tries, 250, 5000), this.#stopping);
    }
    return undefined;
  }

  /**
   * Puts a copy at the back of the message's own queue, where the broker counts its deliveries from zero. Says whether
   * the copy was confirmed. It does not wait for a broker alarm to end, because consuming is what ends an alarm.
   */
  async renew({ delivery }: Task): Promise<boolean> {
    const { exchange, readyKey: routingKey } = this.#plan.retry;
    if (routingKey === undefined || !this.#transport.up) return false;
    const redelivered = delivery.fields.redelivered || undefined;
    const copy = { exchange, routingKey, ...copyOf(delivery, { [HEADERS.redelivered]: redelivered }) };
    const answer = this.#sender.send(copy);
    if (await endsWithin(RENEW_TIMEOUT_MS, answer)) return (await answer).kind === "acked";
    this.#sender.withdraw(copy);
    return false;
  }

  close(timeoutMs: number): Promise<void> {
    return this.#sender.close(timeoutMs);
  }
}

function explain(answer: Answer): Error | string {
  if (answer.kind === "returned") return "the parked queue is missing or unbound";
  if (answer.kind === "nacked") return "the broker refused its copy";
  return ("error" in answer && answer.error) || "the connection was lost";
}
