import { LRUCache } from "lru-cache";
import type { Transport } from "../broker/transport.ts";
import { describe, PublishError } from "../core/errors.ts";
import type { Reporter } from "../core/events.ts";
import type { Manifest } from "../core/manifest.ts";
import { Publisher, type PublisherLimits } from "../publisher/publisher.ts";
import type { OutboxRow } from "../stores/outbox-table.ts";
import { parseOptions } from "./message.ts";

export interface BrokerParts {
  transport: Transport;
  manifest: Manifest;
  limits: PublisherLimits;
  reporter: Reporter;
}

export interface Refusal {
  reason: string;
  /** Waiting is unlikely to help: the exchange is missing or forbidden, nothing is bound, or the row is malformed. */
  failed: boolean;
}

/** While an exchange and routing key refuse, only this many rows try them at once. The others get the same answer. */
const MAX_TRIALS = 10;
const MAX_REASON_LENGTH = 1000;

/** Publishes rows, on channels of its own, so that a backlog never fills the buffer of `kit.publish`. */
export class RowSender {
  readonly #publisher: Publisher;
  /** Sends failed rows one at a time. When the broker closes a channel, every unconfirmed message on it fails too. */
  readonly #isolated: Publisher;
  readonly #reporter: Reporter;
  readonly #refusing = new LRUCache<string, { refusal: Refusal; trials: number }>({ max: 1000 });

  constructor({ transport, manifest, limits, reporter }: BrokerParts) {
    // The relay limits what it has in flight.
    const own = { ...limits, maxPending: Infinity, maxPendingBytes: Math.max(limits.maxPendingBytes, 2 ** 27) };
    this.#publisher = new Publisher(transport, manifest, own, reporter);
    this.#isolated = new Publisher(transport, manifest, { ...own, window: 1 }, reporter);
    this.#reporter = reporter;
  }

  /** Resolves with nothing once a queue has the message. Never rejects. */
  async send(row: OutboxRow): Promise<Refusal | undefined> {
    const { exchange, routingKey, messageId } = row;
    const destination = `${exchange}\0${routingKey}`;
    const refusing = this.#refusing.get(destination);
    if (refusing && refusing.trials >= MAX_TRIALS) return refusing.refusal;
    if (refusing) refusing.trials++;
    try {
      const options = parseOptions(row.options);
      options.messageId = messageId;
      options.ifUnproven = "resend";
      // A dedup exchange may have seen an earlier try that no queue stored.
      options.resend ||= row.tries > 1;
      await (row.failed ? this.#isolated : this.#publisher).publish(exchange, routingKey, row.body, options);
      if (this.#refusing.size > 0) this.#refusing.delete(destination);
      return undefined;
    } catch (error) {
      const refusal = refusalOf(error);
      if (error instanceof PublishError) {
        if (error.code === "closed") return refusal;
        this.#refusing.set(destination, Object.assign(this.#refusing.get(destination) ?? { trials: 0 }, { refusal }));
      }
      if (!row.failed) {
        const what = refusal.failed ? "An outbox row failed. See `oncemq outbox list`" : "An outbox row must wait";
        this.#reporter.problem(what, new Error(`row ${row.id}: ${describe(error)}`, { cause: error }));
      }
      return refusal;
    } finally {
      if (refusing) refusing.trials--;
    }
  }

  async close(timeoutMs: number): Promise<void> {
    await Promise.all([this.#publisher.close(timeoutMs), this.#isolated.close(timeoutMs)]);
  }
}

function refusalOf(error: unknown): Refusal {
  // Without the message's id, so that one statement can record the reason for many rows.
  const reason = describe(error)
    .replace(/^Message .*? with routing key ".*?" /s, "")
    .replaceAll("\0", "")
    .slice(0, MAX_REASON_LENGTH);
  const failed =
    !(error instanceof PublishError) ||
    error.code === "unroutable" ||
    /^(was not accepted|cannot be sent)/.test(reason);
  return { reason, failed };
}
