import { z } from "zod";
import { PREDECLARED_EXCHANGES, type PredeclaredExchange } from "./broker-objects.ts";
import { type Duration, MAX_TTL_MS, parseDuration } from "./duration.ts";
import { sentPolicyValue } from "./provider-values.ts";

const MAX_NAME_BYTES = 255;

const shortString = z
  .string()
  .refine((text) => Buffer.byteLength(text) <= MAX_NAME_BYTES, `Must be at most ${MAX_NAME_BYTES} bytes long`);

export const vhostName = shortString
  .min(1)
  .regex(/^[^@\p{Cc}]*$/u, 'Must not contain a control character, or "@", which breaks the Pulumi provider\'s ids')
  .refine((name) => name !== "." && name !== "..", "Cannot be addressed in the management API's URLs");

export const objectName = vhostName.regex(
  /^[^/]*$/,
  'Must not contain "/", which breaks the Pulumi provider\'s binding ids',
);

/** An app's name is also its MySQL database and user. */
const appName = z
  .string()
  .regex(/^[a-z][a-z0-9_-]{0,31}$/, 'Must be 1 to 32 of a-z, 0-9, "_" and "-", starting with a letter')
  .refine(
    (name) => !["mysql", "sys", "information_schema", "performance_schema", "root", "oncemq"].includes(name),
    "Is reserved for MySQL or for the administrator",
  );

const milliseconds = z
  .custom<Duration>((value) => typeof value === "string" && parseDuration(value) > 0, {
    error: (issue) => `Expected a duration such as "500ms", "10s" or "2h", received ${JSON.stringify(issue.input)}`,
  })
  .transform(parseDuration)
  .refine((ms) => ms <= MAX_TTL_MS, "Must be at most ten years");

const count = z.int().positive();
const rawArguments = z.record(z.string(), z.json());

export const binding = z.union([
  shortString,
  z.strictObject({ key: shortString.default(""), arguments: rawArguments.default({}) }),
]);
/** From each source exchange: a routing key, `{ key, arguments }`, or a list of those. */
const bind = z.record(z.string(), z.union([binding, z.array(binding).min(1)])).default({});

/** For objects that were not made with oncemq in mind, as `oncemq import` writes them. */
const plainness = {
  /** Declares the object exactly as written: with no companions, and no arguments but its own. */
  plain: z.boolean().default(false),
  /** Only a plain object can be transient or auto-delete. */
  durable: z.boolean().default(true),
  autoDelete: z.boolean().default(false),
};

const BUILT_IN_TYPES = ["direct", "topic", "fanout", "headers"] as const;
export const exchangeType = z.custom<(typeof BUILT_IN_TYPES)[number] | `x-${string}`>(
  (type) => typeof type === "string" && (type.startsWith("x-") || (BUILT_IN_TYPES as readonly string[]).includes(type)),
  {
    error: 'Must be "direct", "topic", "fanout", "headers" or, for a plain exchange, a plugin\'s "x-..." type',
    abort: true,
  },
);

const dedupeWindow = z.strictObject({
  window: milliseconds,
  maxKeys: count,
  /** The expected peak of new keys a second. The rules check that `maxKeys` lasts for the window. */
  ratePerSecond: z.number().positive().optional(),
});

const exchange = z
  .strictObject({
    type: exchangeType,
    ...plainness,
    /** Drops a second copy of a key for `window`. Past `maxKeys`, keys are forgotten early. */
    dedupe: dedupeWindow.optional(),
    /** Set it in place of `dedupe` to stop deduplicating. The exchanges around the dedup exchange then stay as they are. */
    keepRouter: z.boolean().optional(),
    /** What happens to a message that matches no binding: kept in `oncemq.unroutable`, or returned to its publisher. */
    unroutable: z.enum(["keep", "return"]).optional(),
    bind,
    /** Raw arguments, which win over the compiled ones. The Pulumi provider sends only strings for an exchange. */
    arguments: z.record(z.string(), z.string()).default({}),
  })
  .transform((settings) => ({ ...settings, unroutable: settings.unroutable ?? (settings.plain ? "return" : "keep") }));

const queue = z
  .strictObject({
    /** The default is "classic". Only a plain queue can be a stream. */
    type: z.enum(["classic", "quorum", "stream"]).optional(),
    ...plainness,
    /**
     * On a quorum queue, `{ window, maxKeys }` drops a second copy of a key for `window` after the first was stored. It
     * needs the bundled plugin. On a classic queue, `true` refuses a second copy while the first is in the queue.
     */
    dedupe: z
      .union([z.boolean(), dedupeWindow], { error: "Must be true, false or { window, maxKeys }" })
      .default(false),
    /** Delivers to one consumer at a time, so that the kit's `orderBy` holds across processes. The default is false. */
    ordered: z.boolean().optional(),
    bind,
    /** The wait before each further attempt. After the last, or at once when there is none, the message is parked. */
    retry: z.array(milliseconds).default([]),
    /** Refuses publishes past this many ready messages. On a dedup queue, a nack then no longer proves a duplicate. */
    maxLength: count.optional(),
    /**
     * Parks what a consumer rejects. Set it on a dedup queue whose consumers do not use the kit; duplicates are then
     * parked too, with the reason `maxlen`. Other queues always park their rejects.
     */
    keepRejects: z.boolean().default(false),
    /** Raw arguments, which win over the compiled ones. */
    arguments: rawArguments.default({}),
  })
  .transform(({ dedupe, ...settings }) => ({
    ...settings,
    type: settings.type ?? (settings.plain ? undefined : "classic"),
    // The two kinds of deduplication compile to different objects, so each has a field of its own from here on.
    dedupe: dedupe === true,
    ...(typeof dedupe === "object" && { gate: dedupe }),
  }));

export const policyValue = z.union([z.int(), z.string().refine((text) => sentPolicyValue(text) === text)], {
  error: "Must be a whole number, or text that does not read as one: the Pulumi provider can send nothing else",
});

/** A RabbitMQ policy. */
export const policy = z.strictObject({
  pattern: z.string(),
  applyTo: z.enum(["all", "exchanges", "queues", "classic_queues", "quorum_queues", "streams"]).default("all"),
  priority: z.int().default(0),
  definition: z.record(z.string(), policyValue).refine((keys) => Object.keys(keys).length > 0, "Must set something"),
});

const redisName = shortString.regex(/^\P{Cc}+$/u, "Must not be empty or contain a control character");

const app = z.strictObject({
  publishes: z.array(z.string()).default([]),
  consumes: z.array(z.string()).default([]),
  /** Creates the outbox tables in the app's database, and makes the kit relay the rows. The default is false. */
  outbox: z.boolean().optional(),
  /**
   * Lets the app declare the exchanges that it publishes to and the queues that it consumes, as some frameworks insist
   * on doing. RabbitMQ has one permission for declaring and deleting, so the app can also delete them. The default is false.
   */
  declares: z.boolean().optional(),
  /** The `name`s that its consumers take, which its Redis user may then use. Apps that list one name share its keys. */
  consumerNames: z.array(redisName).optional(),
  /** The same for the `name` of `lock()`. */
  lockNames: z.array(redisName).optional(),
  /** On Kubernetes, the namespace that receives this app's Secret. The default is the stack's own. */
  namespace: z
    .string()
    .regex(/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/, "Must be a Kubernetes namespace name")
    .optional(),
});

export const topologySchema = z
  .strictObject({
    vhost: vhostName,
    exchanges: z.record(objectName, exchange).default({}),
    queues: z.record(objectName, queue).default({}),
    policies: z.record(vhostName, policy).default({}),
    apps: z.record(appName, app).default({}),
  })
  .check(({ value, issues }) => {
    const report = (path: (string | number)[], message: string): void => {
      issues.push({ code: "custom", input: value, path, message });
    };
    const refer = (kind: "exchanges" | "queues", name: string, path: (string | number)[]): void => {
      if (!Object.hasOwn(value[kind], name)) report(path, `"${name}" is not among the declared ${kind}`);
    };
    for (const kind of ["exchanges", "queues"] as const) {
      for (const [name, settings] of Object.entries<ExchangeSettings | QueueSettings>(value[kind])) {
        for (const source of Object.keys(settings.bind)) {
          if (!PREDECLARED_EXCHANGES.has(source)) refer("exchanges", source, [kind, name, "bind", source]);
        }
        if (!settings.plain && name.startsWith("amq.")) {
          report([kind, name], 'Must not start with "amq.", which RabbitMQ reserves');
        }
        for (const key of settings.plain ? compiledOnly(settings) : plainOnly(settings)) {
          report(
            [kind, name, key],
            settings.plain
              ? "Needs the retry and parked queues or the other added objects, which `plain` leaves out"
              : "Needs `plain: true`",
          );
        }
      }
    }
    for (const [name, { publishes, consumes }] of Object.entries(value.apps)) {
      publishes.forEach((target, i) => refer("exchanges", target, ["apps", name, "publishes", i]));
      consumes.forEach((target, i) => refer("queues", target, ["apps", name, "consumes", i]));
    }
    for (const [name, { type = "classic", dedupe, gate, ordered }] of Object.entries(value.queues)) {
      if (dedupe && type !== "classic") {
        report(
          ["queues", name, "dedupe"],
          "Only a classic queue deduplicates with `true`. A quorum queue takes `{ window, maxKeys }`",
        );
      }
      if (gate && type !== "quorum") {
        report(["queues", name, "dedupe"], 'A window needs `type: "quorum"`. A classic queue takes `dedupe: true`');
      }
      if (ordered && type === "stream") {
        report(["queues", name, "ordered"], "A stream has no single active consumer over AMQP 0-9-1");
      }
    }
    for (const [name, { dedupe, unroutable, plain }] of Object.entries(value.exchanges)) {
      if (dedupe && !plain && unroutable === "return") {
        report(["exchanges", name, "unroutable"], 'Must be "keep" with `dedupe`, where a return means a duplicate');
      }
    }
  });

function plainOnly({ type, durable, autoDelete }: ExchangeSettings | QueueSettings): string[] {
  return namesOf({ type: type === "stream" || type?.startsWith("x-"), durable: !durable, autoDelete });
}

function compiledOnly(settings: ExchangeSettings | QueueSettings): string[] {
  return "retry" in settings
    ? namesOf({ retry: settings.retry.length > 0, keepRejects: settings.keepRejects, dedupe: settings.gate })
    : namesOf({ dedupe: settings.dedupe, keepRouter: settings.keepRouter, unroutable: settings.unroutable === "keep" });
}

function namesOf(flags: Record<string, unknown>): string[] {
  return Object.keys(flags).filter((name) => flags[name]);
}

/** A validated topology, with defaults filled in and durations in milliseconds. */
export type Topology = z.output<typeof topologySchema>;
export type ExchangeSettings = z.output<typeof exchange>;
export type QueueSettings = z.output<typeof queue>;

type Bound<Input extends { bind?: Record<string, unknown> }, Source extends string> = Omit<Input, "bind"> & {
  bind?: Partial<Record<Source | PredeclaredExchange, NonNullable<Input["bind"]>[string]>>;
};

/** What a user writes. The names of the exchanges and queues are part of the type. */
export interface TopologyInput<E extends string, Q extends string> {
  vhost: string;
  exchanges?: Record<E, Bound<z.input<typeof exchange>, NoInfer<E>>>;
  queues?: Record<Q, Bound<z.input<typeof queue>, NoInfer<E>>>;
  policies?: Record<string, z.input<typeof policy>>;
  apps?: Record<
    string,
    Omit<z.input<typeof app>, "publishes" | "consumes"> & { publishes?: NoInfer<E>[]; consumes?: NoInfer<Q>[] }
  >;
}
