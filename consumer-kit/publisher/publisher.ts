import { LRUCache } from "lru-cache";
import type { QueueProbe, Sender, Transport } from "../broker/transport.ts";
import { PublishError, toError } from "../core/errors.ts";
import type { PublishResult, Reporter } from "../core/events.ts";
import { requireInteger } from "../core/limits.ts";
import type { Manifest } from "../core/manifest.ts";
import { endsWithin } from "../core/timing.ts";
import { type Keyed, outgoing, type PublishOptions } from "./outgoing.ts";
import type { QueueState } from "../broker/probe.ts";
import { Publication } from "./publication.ts";
import { type Route, routeOf } from "./routes.ts";
import { FailedPublishKeys } from "./failed-publish-keys.ts";
import { SameKeyPublishes, type Turn } from "./same-key.ts";

export interface PublisherLimits {
  /** How long a publish may take, reconnections included. Default: 30,000. */
  timeoutMs: number;
  /** Unconfirmed messages on the wire, for each exchange. Default: 1,000. */
  window: number;
  /** Publishes that have no result yet. Past this, `publish` fails at once. Default: 10,000. */
  maxPending: number;
  /** The same, for the size of their bodies and headers. Default: 128 MiB. */
  maxPendingBytes: number;
  /** Keep it at the broker's `max_message_size`, past which the broker closes the channel. Default: 16 MiB. */
  maxMessageBytes: number;
}

export function publisherLimits(given: Partial<PublisherLimits> = {}): PublisherLimits {
  return {
    timeoutMs: requireInteger("publisher.timeoutMs", given.timeoutMs ?? 30_000),
    window: requireInteger("publisher.window", given.window ?? 1000),
    maxPending: requireInteger("publisher.maxPending", given.maxPending ?? 10_000),
    maxPendingBytes: requireInteger("publisher.maxPendingBytes", given.maxPendingBytes ?? 128 * 2 ** 20),
    maxMessageBytes: requireInteger("publisher.maxMessageBytes", given.maxMessageBytes ?? 16 * 2 ** 20),
  };
}

const sizeOf = ({ content, propertyBytes }: Keyed): number => content.length + propertyBytes;

/** Accepts publishes within its limits, orders those of one key, and gives each a deadline. */
export class Publisher {
  readonly #transport: Transport;
  readonly #manifest: Manifest;
  readonly #limits: PublisherLimits;
  readonly #reporter: Reporter;
  /** A channel for each exchange, since a missing or forbidden exchange closes the channel with all that is on it. */
  readonly #exchanges = new Map<string, { sender: Sender; routes: LRUCache<string, Route> }>();
  readonly #probes = new Map<string, QueueProbe>();
  readonly #failedKeys = new FailedPublishKeys();
  readonly #sameKey = new SameKeyPublishes();
  readonly #pending = new Map<Publication, (error: Error) => void>();
  /** Includes publishes that timed out, for as long as the connection still holds their bytes. */
  #pendingBytes = 0;
  #waitingForRoom: (() => void)[] = [];
  #onIdle: (() => void) | undefined;
  #closed = false;

  constructor(transport: Transport, manifest: Manifest, limits: PublisherLimits, reporter: Reporter) {
    this.#transport = transport;
    this.#manifest = manifest;
    this.#limits = limits;
    this.#reporter = reporter;
  }

  publish(exchange: string, routingKey: string, body: unknown, options: PublishOptions): Promise<PublishResult> {
    let message: Keyed;
    let timeoutMs: number;
    try {
      message = outgoing(exchange, routingKey, body, options, this.#limits.maxMessageBytes);
      timeoutMs = requireInteger("timeoutMs", options.timeoutMs ?? this.#limits.timeoutMs);
    } catch (error) {
      if (error instanceof PublishError) this.#reporter.emit("publishFailed", { exchange, routingKey, error });
      return Promise.reject(toError(error));
    }

    const { sender, route } = this.#senderAndRoute(message);
    const publication = new Publication(
      message,
      { sender, route, probe: this.#probe },
      options.ifUnproven === "resend",
    );
    const refusal = this.#refusal(publication, message);
    if (refusal) {
      this.#reporter.emit("publishFailed", { exchange, routingKey, error: refusal });
      return Promise.reject(refusal);
    }
    if (options.resend && !route.onlyGates) publication.dropKey();
    return this.#track(publication, message, route, timeoutMs);
  }

  /** Resolves once the buffer is at most half full. */
  room(): Promise<void> {
    return this.#closed || this.#hasRoom()
      ? Promise.resolve()
      : new Promise((resolve) => this.#waitingForRoom.push(resolve));
  }

  /** Waits for pending publishes and closes the channels, within `timeoutMs` in all. */
  async close(timeoutMs: number): Promise<void> {
    const deadline = performance.now() + timeoutMs;
    this.#closed = true;
    if (this.#pending.size > 0) await endsWithin(timeoutMs, new Promise<void>((resolve) => (this.#onIdle = resolve)));
    // Last first, so that a publish that fails does not start one that waits behind it.
    for (const [publication, fail] of [...this.#pending].reverse()) {
      fail(publication.abandon("closed", "was not confirmed before the kit closed"));
    }
    const senders = [...this.#exchanges.values()].map(({ sender }) => sender);
    const leftMs = Math.max(0, deadline - performance.now());
    await Promise.all([...senders, ...this.#probes.values()].map((each) => each.close(leftMs)));
    for (const wake of this.#waitingForRoom.splice(0)) wake();
  }

  #refusal(publication: Publication, message: Keyed): PublishError | undefined {
    if (this.#closed) return publication.error("closed", "was not sent: the kit is closed");
    const { maxPending, maxPendingBytes } = this.#limits;
    if (this.#pending.size < maxPending && this.#pendingBytes + sizeOf(message) <= maxPendingBytes) return undefined;
    const load = `${this.#pending.size} publishes of ${this.#pendingBytes} bytes await their confirms`;
    return publication.error("buffer-full", `was not sent: ${load}. Await kit.room() first`);
  }

  #track(publication: Publication, message: Keyed, route: Route, timeoutMs: number): Promise<PublishResult> {
    const { exchange, routingKey, key, newKey } = message;
    return new Promise((resolve, reject) => {
      let started = false;
      const finish = (): boolean => {
        if (!this.#pending.delete(publication)) return false;
        clearTimeout(timer);
        if (!started) this.#pendingBytes -= sizeOf(message);
        if (this.#pending.size === 0) this.#onIdle?.();
        return true;
      };
      const succeed = (result: PublishResult): void => {
        if (!finish()) return;
        if (!route.unroutable) this.#failedKeys.delete(key);
        if (!newKey) this.#sameKey.done(key, turn);
        if (this.#reporter.wants("published")) this.#reporter.emit("published", { ...result, exchange, routingKey });
        resolve(result);
      };
      const fail = (error: Error): void => {
        if (!finish()) return;
        if (started && publication.spendsKey) this.#failedKeys.add(key, route.windowMs);
        if (!newKey) this.#sameKey.done(key, turn, error);
        if (error instanceof PublishError) this.#reporter.emit("publishFailed", { exchange, routingKey, error });
        this.#wakeIfRoom();
        reject(error);
      };
      // After a timeout, `run` ends only when the broker has answered the last send or its channel has closed.
      const ended = <T>(settle: (value: T) => void, value: T): void => {
        this.#pendingBytes -= sizeOf(message);
        settle(value);
        this.#wakeIfRoom();
      };
      const turn: Turn = {
        start: () => {
          started = true;
          if (publication.spendsKey && this.#failedKeys.has(key)) publication.dropKey();
          publication.run().then(
            (result) => ended(succeed, result),
            (error: Error) => ended(fail, error),
          );
        },
        refuse: (cause) => fail(publication.error(cause.code, "was not sent, as others with its key failed", cause)),
      };

      const timer = setTimeout(
        () => fail(publication.abandon("timeout", `was not confirmed in ${timeoutMs} ms`)),
        timeoutMs,
      );
      this.#pending.set(publication, fail);
      this.#pendingBytes += sizeOf(message);
      if (newKey) turn.start();
      else this.#sameKey.add(key, turn);
    });
  }

  #wakeIfRoom(): void {
    if (this.#waitingForRoom.length > 0 && this.#hasRoom()) for (const wake of this.#waitingForRoom.splice(0)) wake();
  }

  #hasRoom(): boolean {
    return this.#pending.size <= this.#limits.maxPending / 2 && this.#pendingBytes <= this.#limits.maxPendingBytes / 2;
  }

  #senderAndRoute({ exchange, routingKey, options }: Keyed): { sender: Sender; route: Route } {
    let known = this.#exchanges.get(exchange);
    if (!known) {
      known = { sender: this.#transport.sender(this.#limits.window), routes: new LRUCache({ max: 1000 }) };
      this.#exchanges.set(exchange, known);
    }
    let route = known.routes.get(routingKey);
    if (!route) {
      route = routeOf(this.#manifest, exchange, routingKey, options.headers);
      if (!route.readsHeaders) known.routes.set(routingKey, route);
    }
    return { sender: known.sender, route };
  }

  readonly #probe = (queue: string): Promise<QueueState> => {
    const probe = this.#probes.get(queue) ?? this.#transport.probe(queue);
    this.#probes.set(queue, probe);
    return probe.ask();
  };
}
