import { EventEmitter } from "node:events";
import type { Transport } from "./broker/transport.ts";
import type { HandlerContext } from "./consumer/handler-call.ts";
import { type Consumer, QueueConsumer } from "./consumer/consumer.ts";
import { CloseDeadline, type CloseOptions } from "./consumer/deadline.ts";
import { type BatchOptions, type ConsumeOptions, plan } from "./consumer/options.ts";
import type { AnyHandler } from "./consumer/handler-runner.ts";
import type { Database, Transaction, WithTransaction } from "./core/database.ts";
import { type KitEvents, type PublishResult, Reporter } from "./core/events.ts";
import type { Assurance } from "./core/guard.ts";
import { type Interceptor, interceptPublish } from "./core/interceptor.ts";
import type { Manifest } from "./core/manifest.ts";
import type { Message, Unchecked } from "./core/message.ts";
import { noOutbox, type OutboxAdd, type PublishOptions } from "./core/publish-options.ts";
import { endsWithin } from "./core/timing.ts";
import { registerMetrics } from "./adapters/prometheus.ts";
import { loadInterceptors } from "./interceptors.ts";
import type { Outbox } from "./outbox/outbox.ts";
import { Publisher, type PublisherLimits, publisherLimits } from "./publisher/publisher.ts";
import { type ConnectOptions, readManifest, readTls } from "./settings.ts";
import { Clients } from "./stores/clients.ts";
import { amqpBroker, type Broker } from "./transports.ts";

/** `Tx` is the type of a transaction on the kit's database. */
export interface Kit<Tx = Transaction> extends EventEmitter<KitEvents> {
  /** Connected, not blocked by a broker alarm, and with every consumer subscribed. For a readiness probe. */
  readonly ready: boolean;

  /**
   * Sends bytes as they are, and any other body as JSON. Resolves once the broker has confirmed the message or shown
   * it to be a duplicate. Rejects with a `PublishError` when it may not be stored.
   */
  publish(exchange: string, routingKey: string, body: unknown, options?: PublishOptions): Promise<PublishResult>;

  readonly outbox: {
    /** Adds a message in your own transaction. It is published if `tx` commits, and never otherwise. */
    add: OutboxAdd<Tx>;
  };

  /** Resolves when the publisher's buffer has room. Await it in a loop that does not await each publish. */
  room(): Promise<void>;

  /** Runs `handler` for each message that the guard lets through. Returning means done; throwing means retry. */
  consume<Body = Unchecked, Context = object, Promised extends Assurance = Assurance>(
    queue: string,
    options: ConsumeOptions<Body, Context, Promised>,
    handler: (message: Message<Body>, context: WithTransaction<Context, Tx> & HandlerContext) => unknown,
  ): Promise<Consumer<Promised>>;

  /** The same for many messages at once, in one transaction. A batch that fails is split to find the message at fault. */
  consumeBatch<Body = Unchecked, Context = object, Promised extends Assurance = Assurance>(
    queue: string,
    options: BatchOptions<Body, Context, Promised>,
    handler: (messages: Message<Body>[], context: WithTransaction<Context, Tx> & HandlerContext) => unknown,
  ): Promise<Consumer<Promised>>;

  /** Drains the consumers, waits for pending publishes, and closes the connections that the kit opened. */
  close(options?: CloseOptions): Promise<void>;
}

/** Connects to RabbitMQ, by default as the variables of `oncemq env` say. Redis and MySQL follow when a guard asks. */
export function connect<Tx>(options: ConnectOptions & { database: Database<Tx> }): Promise<Kit<Tx>>;
export function connect(options?: ConnectOptions): Promise<Kit>;
export async function connect(options: ConnectOptions = {}): Promise<Kit> {
  return ConnectedKit.open(options, amqpBroker(options));
}

export class ConnectedKit extends EventEmitter<KitEvents> implements Kit {
  readonly #reporter = new Reporter(this);
  readonly #consumers = new Set<QueueConsumer>();
  readonly #manifest: Manifest;
  readonly #clients: Clients;
  readonly #broker: Broker;
  readonly #interceptors: Interceptor[];
  #publishing!: Transport;
  #publisher!: Publisher;
  #outbox: Outbox | undefined;
  /** A connection of its own, since the broker stops reading from one that publishes during an alarm. */
  #consuming: Promise<Transport> | undefined;
  /** How many consumers wait for that connection. */
  #starting = 0;
  readonly #stopping = new AbortController();
  #closing: Promise<void> | undefined;

  private constructor(options: ConnectOptions, broker: Broker, interceptors: Interceptor[]) {
    super();
    const env = options.env ?? process.env;
    const tls = readTls(options, env);
    this.#manifest = readManifest(options, env);
    this.#clients = new Clients(options, env, tls, this.#reporter);
    this.#broker = broker;
    this.#interceptors = interceptors;
  }

  static async open(options: ConnectOptions, broker: Broker): Promise<ConnectedKit> {
    const kit = new ConnectedKit(options, broker, await loadInterceptors(options));
    const limits = publisherLimits(options.publisher);
    if (options.metrics) await registerMetrics(kit, options.metrics === true ? undefined : options.metrics);
    if (options.logger) (await import("./adapters/logger.ts")).logEvents(kit, options.logger);
    kit.#publishing = await kit.#openTransport("publisher");
    kit.#publisher = new Publisher(kit.#publishing, kit.#manifest, limits, kit.#reporter);
    if (options.relay === undefined && !kit.#manifest.outbox) return kit;
    try {
      await kit.#openOutbox(options, limits);
      return kit;
    } catch (error) {
      await kit.close({ timeoutMs: 0 });
      throw error;
    }
  }

  readonly outbox: Kit<unknown>["outbox"] = {
    add: (...args) => this.#outbox?.add(...args) ?? Promise.resolve().then(noOutbox),
  };

  /** Sends every outbox row that is due, and resolves when each is stored or refused. */
  async flushOutbox(): Promise<void> {
    await this.#outbox?.flush();
  }

  get ready(): boolean {
    const subscribed = this.#starting === 0 && [...this.#consumers].every(({ ready }) => ready);
    return !this.#closing && this.#publishing.up && subscribed;
  }

  publish(exchange: string, routingKey: string, body: unknown, options: PublishOptions = {}): Promise<PublishResult> {
    if (this.#interceptors.length === 0) return this.#publisher.publish(exchange, routingKey, body, options);
    return interceptPublish(this.#interceptors, { exchange, routingKey, body, outbox: false }, options, (changed) =>
      this.#publisher.publish(exchange, routingKey, body, changed),
    );
  }

  room(): Promise<void> {
    return this.#publisher.room();
  }

  consume(queue: string, options: object, handler: AnyHandler): Promise<Consumer<never>> {
    return this.#start(queue, options as BatchOptions, handler, false);
  }

  consumeBatch(queue: string, options: object, handler: AnyHandler): Promise<Consumer<never>> {
    return this.#start(queue, options as BatchOptions, handler, true);
  }

  async close(options: CloseOptions = {}): Promise<void> {
    return (this.#closing ??= this.#close(new CloseDeadline(options)));
  }

  async #start(queue: string, options: BatchOptions, handler: AnyHandler, batches: boolean): Promise<Consumer<never>> {
    const checked = plan(queue, options, batches, {
      vhost: this.#broker.vhost,
      manifest: this.#manifest,
      interceptors: this.#interceptors,
      skipDelays: this.#broker.skipsDelays ?? false,
    });
    if (typeof handler !== "function") throw new TypeError(`The consumer of "${queue}" needs a handler`);
    this.#assertOpen();
    this.#consuming ??= this.#openTransport("consumer").catch((error: unknown) => {
      this.#consuming = undefined;
      throw error;
    });
    this.#starting++;
    let consuming: Transport;
    try {
      consuming = await this.#consuming;
    } finally {
      this.#starting--;
    }
    this.#assertOpen();
    const consumer: QueueConsumer = new QueueConsumer(checked, {
      consuming,
      publishing: this.#publishing,
      clients: this.#clients,
      outbox: this.#outbox,
      reporter: this.#reporter,
      onClosed: () => this.#consumers.delete(consumer),
    });
    this.#consumers.add(consumer);
    await consumer.start(handler);
    return consumer as Consumer as Consumer<never>;
  }

  async #openOutbox(
    { relay, metrics, mysql, env = process.env }: ConnectOptions,
    limits: PublisherLimits,
  ): Promise<void> {
    const { Outbox } = await import("./outbox/outbox.ts");
    const broker = { transport: this.#publishing, manifest: this.#manifest, limits, reporter: this.#reporter };
    const outbox = (this.#outbox = new Outbox(broker, relay, this.#interceptors));
    // Without either, only the guards have databases.
    const source = this.#clients.database ?? ((mysql ?? env.MYSQL_URL) ? await this.#clients.mysql() : undefined);
    if (source) await outbox.open(source, "kit");
    if (!metrics || relay === false) return;
    const { registerOutboxMetrics } = await import("./adapters/outbox-metrics.ts");
    await registerOutboxMetrics(outbox, metrics === true ? undefined : metrics);
  }

  #openTransport(purpose: string): Promise<Transport> {
    const aroundWrite = this.#interceptors.find(({ write }) => write)?.write;
    return this.#broker.open(purpose, this.#reporter, aroundWrite, this.#stopping.signal);
  }

  #assertOpen(): void {
    if (this.#closing) throw new Error("The kit is closed");
  }

  async #close(deadline: CloseDeadline): Promise<void> {
    this.#stopping.abort(new Error("The kit is closed"));
    // Consumers first, since their handlers may still publish.
    const consumers = [...this.#consumers].map((consumer) => consumer.closeBy(deadline));
    await endsWithin(deadline.left("channels"), Promise.all(consumers));
    const relayed = this.#outbox?.close((step) => deadline.left(step));
    await endsWithin(deadline.left("channels"), Promise.all([this.#publisher.close(deadline.left("work")), relayed]));
    const timeoutMs = deadline.left("connections");
    const consuming = this.#consuming?.then((transport) => transport.close(deadline.left("connections")));
    const closed = Promise.allSettled([this.#publishing.close(timeoutMs), consuming, this.#clients.close(timeoutMs)]);
    await endsWithin(deadline.left("all"), closed);
  }
}
