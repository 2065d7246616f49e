import type { StandardSchemaV1 } from "@standard-schema/spec";
import type { Consumer } from "./consumer/consumer.ts";
import type { HandlerContext } from "./consumer/handler-call.ts";
import type { BatchOptions, ConsumeOptions } from "./consumer/options.ts";
import type { WithTransaction } from "./core/database.ts";
import type { PublishResult } from "./core/events.ts";
import type { Assurance } from "./core/guard.ts";
import type { Key } from "./core/keys.ts";
import type { Message, Unchecked } from "./core/message.ts";
import type { OutboxOptions, OutboxPublish, PublishOptions } from "./core/publish-options.ts";
import type { BoundKeys, Consumed, HasOutbox, PossibleKeys, Published, SelectedKeys } from "./core/topology-types.ts";
import type { Kit } from "./kit.ts";

/** A Standard Schema for each routing key. */
export type Schemas = Record<string, StandardSchemaV1>;

/** What the types of a wrapped kit are made from. `schemas` is `undefined` when only names are checked. */
interface Service {
  topology: unknown;
  app: string;
  schemas: Schemas | undefined;
  tx: unknown;
}

type Queue<S extends Service> = Consumed<S["topology"], S["app"]>;
type Exchange<S extends Service> = Published<S["topology"], S["app"]>;
type RoutingKey<S extends Service> = S["schemas"] extends Schemas ? keyof S["schemas"] & string : string;
type SchemaTypes<S extends Service, K> = S["schemas"] extends Schemas
  ? NonNullable<S["schemas"][K & string]["~standard"]["types"]>
  : { input: unknown; output: unknown };

/** A routing key, its body and the options. As a union of lists, it keeps each key with its own body. */
type Content<S extends Service, Options> = {
  [K in RoutingKey<S>]: [routingKey: K, body: SchemaTypes<S, K>["input"], options?: Options];
}[RoutingKey<S>];

type Publish<S extends Service, Options, Result> = (exchange: Exchange<S>, ...content: Content<S, Options>) => Result;

type Added = ReturnType<OutboxPublish>;
type IfOutbox<S extends Service, Members> = HasOutbox<S["topology"], S["app"]> extends true ? Members : unknown;

/** A handler's context. A SQL guard's `publish` is typed if the app has an outbox, and absent if it has none. */
type TypedContext<S extends Service, Context> = Omit<WithTransaction<Context, S["tx"]>, "publish"> &
  HandlerContext &
  ("publish" extends keyof Context ? IfOutbox<S, { publish: Publish<S, OutboxOptions, Added> }> : unknown);

interface TypedOutbox<S extends Service> {
  add(tx: S["tx"], exchange: Exchange<S>, ...content: Content<S, OutboxOptions>): Added;
}

type MessageOf<S extends Service, K> = K extends unknown
  ? Message<SchemaTypes<S, K>["output"]> & { readonly routingKey: K }
  : never;
type Handler<S extends Service, K, Context, Batch> = (
  input: Batch extends true ? MessageOf<S, K>[] : MessageOf<S, K>,
  context: TypedContext<S, Context>,
) => unknown;

type Possible<S extends Service, Q> = PossibleKeys<S["topology"], Q, RoutingKey<S>>;
type Selected<S extends Service, Q> = SelectedKeys<S["topology"], Q, RoutingKey<S>>;
type WithoutSchema<S extends Service, Q> = PossibleKeys<
  S["topology"],
  Q,
  Exclude<BoundKeys<S["topology"], Q>, RoutingKey<S>>
>;

/** A handler for each key in `Handled`, and for each key that the queue's bindings select. */
type Handlers<S extends Service, Q, Handled extends string, Context, Batch> = {
  [K in Handled]: K extends Possible<S, Q>
    ? Handler<S, K, Context, Batch>
    : "This routing key has no schema, or the queue's bindings do not pass it";
} & { [K in Selected<S, Q>]: unknown } & {
  [K in WithoutSchema<S, Q>]: "The queue is bound to this routing key, so it needs a schema";
};

/** The options of a consumer whose messages are `M`, a union that `routingKey` tells apart. */
type KeyedOptions<Options, M> = Omit<Options, "schema" | "keySchemas" | "key" | "orderBy"> & {
  key?: (message: M) => Key;
  orderBy?: (message: M) => Key;
};

interface ConsumingByKey<S extends Service> {
  /** Runs the handler of each message's routing key. A message with another key, or an invalid body, is parked. */
  consume<Q extends Queue<S>, Handled extends string, Context, Promised extends Assurance>(
    queue: Q,
    options: KeyedOptions<
      ConsumeOptions<MessageOf<S, NoInfer<Handled>>["body"], Context, Promised>,
      MessageOf<S, NoInfer<Handled>>
    >,
    handlers: Handlers<S, Q, Handled, Context, false>,
  ): Promise<Consumer<Promised>>;

  /** The same for a batch, in one transaction. Each run of messages with one key goes to its handler, in order. */
  consumeBatch<Q extends Queue<S>, Handled extends string, Context, Promised extends Assurance>(
    queue: Q,
    options: KeyedOptions<
      BatchOptions<MessageOf<S, NoInfer<Handled>>["body"], Context, Promised>,
      MessageOf<S, NoInfer<Handled>>
    >,
    handlers: Handlers<S, Q, Handled, Context, true>,
  ): Promise<Consumer<Promised>>;
}

interface ConsumingByName<S extends Service> {
  consume<Body = Unchecked, Context = object, Promised extends Assurance = Assurance>(
    queue: Queue<S>,
    options: ConsumeOptions<Body, Context, Promised>,
    handler: (message: Message<Body>, context: TypedContext<S, Context>) => unknown,
  ): Promise<Consumer<Promised>>;

  consumeBatch<Body = Unchecked, Context = object, Promised extends Assurance = Assurance>(
    queue: Queue<S>,
    options: BatchOptions<Body, Context, Promised>,
    handler: (messages: Message<Body>[], context: TypedContext<S, Context>) => unknown,
  ): Promise<Consumer<Promised>>;
}

type Retyped<S extends Service, Inner> = Omit<Inner, "publish" | "consume" | "consumeBatch" | "outbox"> & {
  publish: Publish<S, PublishOptions, Promise<PublishResult>>;
} & (S["schemas"] extends Schemas ? ConsumingByKey<S> : ConsumingByName<S>) &
  IfOutbox<S, { readonly outbox: TypedOutbox<S> }>;

/** The kit `Inner` as one app of a topology may use it. */
export type TypedKit<
  Topology,
  App extends string,
  Given extends Schemas | undefined = undefined,
  Inner = Kit,
> = Retyped<{ topology: Topology; app: App; schemas: Given; tx: Inner extends Kit<infer Tx> ? Tx : never }, Inner>;
