import { setTimeout as sleep } from "node:timers/promises";
import type { Answer, Outgoing } from "../broker/confirm-sender.ts";
import type { Sender } from "../broker/transport.ts";
import type { PublishError, PublishErrorCode } from "../core/errors.ts";
import type { PublishResult } from "../core/events.ts";
import { backoffMs } from "../core/timing.ts";
import { type Keyed, publishError, withoutKey } from "./outgoing.ts";
import type { QueueState } from "../broker/probe.ts";
import type { Route } from "./routes.ts";

/** Each resend may add a copy to the queues that did not refuse, so there are few. */
const MAX_REFUSALS = 4;
/** A classic queue writes what it has taken within 200 ms. Until then, a first copy that it holds may not be on disk. */
const FLUSH_MS = 250;

/** What a nack or a return of a keyed send turned out to mean. */
type Finding =
  | { is: "duplicate"; layer: "queue" | "exchange" }
  /** It may be a duplicate or a refusal, and there is no way to tell. */
  | { is: "unproven"; why: string }
  /** Only a send without the key can show whether the message can be stored. */
  | { is: "resend-without-key" }
  | { is: "refused"; error?: Error }
  /** Looking into it took another send, which got a different answer. */
  | { is: "answered"; answer: Answer };

export interface PublishDependencies {
  sender: Sender;
  route: Route;
  probe: (queue: string) => Promise<QueueState>;
}

/** One publish. It sends the message, works out what the broker's answer means, and resends where that is safe. */
export class Publication {
  readonly #message: Keyed;
  readonly #dependencies: PublishDependencies;
  #sending: Outgoing;
  #resendIfUnproven: boolean;
  #abandoned = false;
  #lastError: Error | undefined;

  constructor(message: Keyed, dependencies: PublishDependencies, resendIfUnproven: boolean) {
    this.#message = this.#sending = message;
    this.#dependencies = dependencies;
    this.#resendIfUnproven = resendIfUnproven;
  }

  /** A dedup exchange may lie on the way, and remembers the key whatever became of the message. */
  get spendsKey(): boolean {
    return !this.#dependencies.route.known || this.#dependencies.route.windowMs > 0;
  }

  dropKey(): void {
    if (this.#sending === this.#message) this.#sending = withoutKey(this.#message);
  }

  /** Stops any further send, and returns the error to give the caller. */
  abandon(code: PublishErrorCode, why: string): PublishError {
    this.#abandoned = true;
    this.#dependencies.sender.withdraw(this.#sending);
    return this.error(code, why, this.#lastError);
  }

  error(code: PublishErrorCode, why: string, cause?: Error): PublishError {
    return publishError(this.#message, code, why, cause);
  }

  async run(): Promise<PublishResult> {
    const { messageId } = this.#message;
    let refusals = 0;
    let losses = 0;
    let pending: Answer | undefined;
    while (!this.#abandoned) {
      const answer = pending ?? (await this.#send());
      pending = undefined;
      if (this.#abandoned) break;
      if (answer.kind === "acked")
        return { status: "stored", messageId, unroutable: this.#dependencies.route.unroutable };
      if (answer.kind === "failed") throw this.error("refused", "was not accepted", answer.error);
      if (answer.kind === "lost") {
        this.#lastError = answer.error ?? this.#lastError;
        if (this.spendsKey) this.dropKey();
        this.#resendIfUnproven = true; // The copy in the way is probably our own, so the caller has nothing to decide.
        // No jitter, so that messages that lost their confirms together are resent in their order.
        await sleep(Math.min(FLUSH_MS * 2 ** losses++, 2000));
        continue;
      }

      const keyed = this.#sending === this.#message;
      if (answer.kind === "returned" && !keyed) throw this.error("unroutable", "matches no binding");
      const refused = !keyed || (answer.kind === "nacked" && this.#dependencies.route.onlyGates);
      if (!refused && this.#message.newKey && losses === 0) {
        this.dropKey(); // The first send of a new key is no duplicate, whatever the manifest suggests.
        continue;
      }
      const finding: Finding = refused
        ? { is: "refused" }
        : await (answer.kind === "returned" ? this.#explainReturn() : this.#explainNack());
      switch (finding.is) {
        case "duplicate":
          return { status: "duplicate", messageId, layer: finding.layer };
        case "answered":
          pending = finding.answer;
          break;
        case "unproven":
          if (!this.#resendIfUnproven) {
            const remedy = 'Publish it with `resend`, or with `ifUnproven: "resend"`, to let a duplicate through';
            throw this.error("unproven", `is either a duplicate or was refused: ${finding.why}. ${remedy}`);
          }
          this.dropKey();
          break;
        case "resend-without-key":
          this.dropKey();
          break;
        case "refused":
          this.#lastError = finding.error ?? this.#lastError;
          if (++refusals >= MAX_REFUSALS)
            throw this.error("refused", "was refused: a queue is full or down", this.#lastError);
          this.#resendIfUnproven = true;
          await sleep(backoffMs(refusals, 125, 1000));
          break;
      }
    }
    throw this.error("closed", "was abandoned");
  }

  #send(): Promise<Answer> {
    return this.#abandoned ? Promise.resolve({ kind: "lost" }) : this.#dependencies.sender.send(this.#sending);
  }

  #probeAll(): Promise<QueueState[]> {
    return Promise.all(this.#dependencies.route.queues.map(({ name }) => this.#dependencies.probe(name)));
  }

  async #explainReturn(): Promise<Finding> {
    const { route } = this.#dependencies;
    if (!route.returnMeansSeen) return { is: "resend-without-key" };
    // The exchange has seen the key. Believe that its message was stored only where nothing suggests otherwise.
    const bounded = route.queues.find((queue) => queue.bounded);
    if (bounded)
      return { is: "unproven", why: `queue "${bounded.name}" has a limit, and may have refused the first copy` };
    const found = obstacle(await this.#probeAll());
    if (found?.is === "refused") return { is: "resend-without-key" };
    return found ?? { is: "duplicate", layer: "exchange" };
  }

  /** A dedup queue nacks a duplicate just as any queue does when it is full or down, and a nack does not name its queue. */
  async #explainNack(): Promise<Finding> {
    const { route } = this.#dependencies;
    if (!route.known) return { is: "unproven", why: "the kit's manifest does not say where it goes" };
    if (route.windowMs > 0 || !route.queues.some(({ dedupe }) => dedupe)) return { is: "resend-without-key" };
    for (const { name, bounded, type } of route.queues) {
      if (bounded) return { is: "unproven", why: `queue "${name}" has a limit, and may be full` };
      // A replicated queue answers a probe even when it has no majority to store anything with.
      if (type !== "classic") return { is: "unproven", why: `the nack hides whether ${type} queue "${name}" took it` };
    }

    const before = obstacle(await this.#probeAll());
    if (before) return before;
    const answer = await this.#send();
    if (answer.kind !== "nacked") return { is: "answered", answer };
    const states = await this.#probeAll();
    // The community plugin can keep the key of a message that has expired.
    const held = states.some((each, i) => route.queues[i]?.dedupe && each.state === "up" && !each.empty);
    return obstacle(states) ?? (held ? { is: "duplicate", layer: "queue" } : { is: "resend-without-key" });
  }
}

function obstacle(states: QueueState[]): Finding | undefined {
  for (const each of states) {
    if (each.state === "down") return { is: "refused", error: each.error };
    if (each.state === "forbidden") {
      return { is: "unproven", why: `this user may not ask whether the queue is up (${each.error.message})` };
    }
  }
  return undefined;
}
