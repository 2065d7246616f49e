// Reads a topology's type, by its structure alone: the kit does not depend on the package that defines topologies.

/** What `defineTopology` was given, or `Topology` itself if that is a plain object written `as const`. */
type Written<Topology> = "~written" extends keyof Topology
  ? Extract<Topology["~written"], { written: unknown }>["written"]
  : Topology;

/** A setting that may be left out, in which case it is `never`. */
type Setting<Settings, Name> = Settings extends unknown
  ? Name extends keyof Settings
    ? NonNullable<Settings[Name]>
    : never
  : never;
type Entry<Topology, Section, Name> = Setting<Setting<Written<Topology>, Section>, Name>;
type Items<List> = List extends readonly (infer Item)[] ? Item : List;
type Names<Entries> = Entries extends unknown ? keyof Entries & string : never;

/** The names of a topology's apps. A type that has lost them, such as `any`, has none, so it cannot pass unchecked. */
export type AppName<Topology> =
  string extends Names<Setting<Written<Topology>, "apps">> ? never : Names<Setting<Written<Topology>, "apps">>;

export type Consumed<Topology, App> = Items<Setting<Entry<Topology, "apps", App>, "consumes">> & string;
export type Published<Topology, App> = Items<Setting<Entry<Topology, "apps", App>, "publishes">> & string;
export type HasOutbox<Topology, App> = true extends Setting<Entry<Topology, "apps", App>, "outbox"> ? true : false;

type Words<Key> = Key extends "" ? [] : Split<Key>;
type Split<Key> = Key extends `${infer Word}.${infer Rest}` ? [Word, ...Split<Rest>] : [Key];

/** RabbitMQ's topic match, on lists of words: `*` stands for one word, and `#` for any number. */
type TopicMatches<Pattern, Key> = Pattern extends [infer Wanted, ...infer PatternRest]
  ? Wanted extends "#"
    ? TopicMatches<PatternRest, Key> extends true
      ? true
      : Key extends [unknown, ...infer KeyRest]
        ? TopicMatches<Pattern, KeyRest>
        : false
    : Key extends [infer Word, ...infer KeyRest]
      ? Wanted extends "*" | Word
        ? TopicMatches<PatternRest, KeyRest>
        : false
      : false
  : Key extends []
    ? true
    : false;

type ExchangeType<Topology, Exchange> = Exchange extends `amq.${infer Type}`
  ? Type extends `rabbitmq.${string}`
    ? "topic"
    : Type
  : Setting<Entry<Topology, "exchanges", Exchange>, "type">;

type BindingKey<Binding> = Binding extends string ? Binding : Binding extends { key: infer Key } ? Key : "";

/**
 * Whether one binding passes a routing key. It is "selected" if the binding's key matches it, "possible" if the exchange
 * does not route by key or the binding's key is not a literal, and `never` if it does not pass.
 */
type Passes<Type, Pattern, Key> = Pattern extends unknown
  ? string extends Pattern
    ? "possible"
    : Type extends "direct"
      ? Key extends Pattern
        ? "selected"
        : never
      : Type extends "topic"
        ? TopicMatches<Words<Pattern>, Words<Key>> extends true
          ? "selected"
          : never
        : "possible"
  : never;

/** The same for all the ways into a queue or an exchange whose `bind` is `Bind`. `Path` ends a cycle of exchanges. */
type Arrives<Topology, Bind, Key, Path = never> = {
  [Source in Exclude<Names<Bind>, Path>]: Both<
    Passes<ExchangeType<Topology, Source>, BindingKey<Items<Setting<Bind, Source>>>, Key>,
    Enters<Topology, Source, Key, Path | Source>
  >;
}[Exclude<Names<Bind>, Path>];

/** Any key can enter an exchange that an app publishes to, or that no other exchange feeds. */
type Enters<Topology, Exchange, Key, Path> = [Setting<Entry<Topology, "exchanges", Exchange>, "bind">] extends [never]
  ? "possible"
  : | (Exchange extends Published<Topology, AppName<Topology>> ? "possible" : never)
    | Arrives<Topology, Setting<Entry<Topology, "exchanges", Exchange>, "bind">, Key, Path>;

/** Two steps in a row: a key must pass both, and is selected if either selects it. */
type Both<First, Second> = [First] extends [never] ? never : [Second] extends [never] ? never : First | Second;

type QueueBind<Topology, Queue> = Setting<Entry<Topology, "queues", Queue>, "bind">;

/** A queue with no bindings gets its messages in a way that the topology does not show. */
type Reaches<Topology, Queue, Key> = [Names<QueueBind<Topology, Queue>>] extends [never]
  ? "possible"
  : Arrives<Topology, QueueBind<Topology, Queue>, Key>;

/** Those of `Keys` that can reach a queue. */
export type PossibleKeys<Topology, Queue, Keys> = Keys extends unknown
  ? [Reaches<Topology, Queue, Keys>] extends [never]
    ? never
    : Keys
  : never;

/** Those of `Keys` that a direct or topic binding selects for a queue. */
export type SelectedKeys<Topology, Queue, Keys> = Keys extends unknown
  ? "selected" extends Reaches<Topology, Queue, Keys>
    ? Keys
    : never
  : never;

type WithoutWildcards<Pattern> = Pattern extends string
  ? string extends Pattern
    ? never
    : `.${Pattern}.` extends `${string}.${"*" | "#"}.${string}`
      ? never
      : Pattern
  : never;

/** The routing keys that a queue's own bindings spell out. */
export type BoundKeys<Topology, Queue, Bind = QueueBind<Topology, Queue>> = {
  [Source in Names<Bind>]: ExchangeType<Topology, Source> extends "direct" | "topic"
    ? WithoutWildcards<BindingKey<Items<Setting<Bind, Source>>>>
    : never;
}[Names<Bind>];
