import { z } from "zod";
import { type Duration, parseDuration } from "./duration.ts";

const MAX_NAME_BYTES = 255;
/** RabbitMQ refuses a TTL of more than ten years. */
const MAX_DURATION_MS = 315_360_000_000;

const shortString = z
  .string()
  .refine((text) => Buffer.byteLength(text) <= MAX_NAME_BYTES, `Must be at most ${MAX_NAME_BYTES} bytes long`);

const vhostName = shortString
  .min(1)
  .regex(/^[^@\p{Cc}]*$/u, 'Must not contain a control character, or "@", which breaks the Pulumi provider\'s ids')
  .refine((name) => name !== "." && name !== "..", "Cannot be addressed in the management API's URLs");

const objectName = vhostName
  .regex(/^[^/]*$/, 'Must not contain "/", which breaks the Pulumi provider\'s binding ids')
  .refine((name) => !name.startsWith("amq."), 'Must not start with "amq.", which RabbitMQ reserves');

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
  .refine((ms) => ms <= MAX_DURATION_MS, "Must be at most ten years");

const count = z.int().positive();
const rawArguments = z.record(z.string(), z.json());

const binding = z.union([
  shortString,
  z.strictObject({ key: shortString.default(""), arguments: rawArguments.default({}) }),
]);
/** From each source exchange: a routing key, `{ key, arguments }`, or a list of those. */
const bind = z.record(z.string(), z.union([binding, z.array(binding).min(1)])).default({});

const exchange = z.strictObject({
  type: z.enum(["direct", "topic", "fanout", "headers"]),
  /** Drops a second copy of a key for `window`. Past `maxKeys`, keys are forgotten early. */
  dedupe: z
    .strictObject({
      window: milliseconds,
      maxKeys: count,
      /** The expected peak of new keys a second. The rules check that `maxKeys` lasts for the window. */
      ratePerSecond: z.number().positive().optional(),
    })
    .optional(),
  /** What happens to a message that matches no binding: kept in `oncemq.unroutable`, or returned to its publisher. */
  unroutable: z.enum(["keep", "return"]).default("keep"),
  bind,
  /** Raw arguments, which win over the compiled ones. The Pulumi provider sends only strings for an exchange. */
  arguments: z.record(z.string(), z.string()).default({}),
});

const queue = z.strictObject({
  type: z.enum(["classic", "quorum"]).default("classic"),
  /** Refuses a second copy of a key while the first is queued or unacknowledged. Classic queues only. */
  dedupe: z.boolean().default(false),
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
});

const app = z.strictObject({
  publishes: z.array(z.string()).default([]),
  consumes: z.array(z.string()).default([]),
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
      for (const [name, { bind }] of Object.entries<{ bind: object }>(value[kind])) {
        for (const source of Object.keys(bind)) refer("exchanges", source, [kind, name, "bind", source]);
      }
    }
    for (const [name, { publishes, consumes }] of Object.entries(value.apps)) {
      publishes.forEach((target, i) => refer("exchanges", target, ["apps", name, "publishes", i]));
      consumes.forEach((target, i) => refer("queues", target, ["apps", name, "consumes", i]));
    }
    for (const [name, { type, dedupe }] of Object.entries(value.queues)) {
      if (dedupe && type !== "classic") {
        report(["queues", name, "dedupe"], "Only a classic queue deduplicates. Set `dedupe` on its exchange instead");
      }
    }
    for (const [name, { dedupe, unroutable }] of Object.entries(value.exchanges)) {
      if (dedupe && unroutable === "return") {
        report(["exchanges", name, "unroutable"], 'Must be "keep" with `dedupe`, where a return means a duplicate');
      }
    }
  });

/** A validated topology, with defaults filled in and durations in milliseconds. */
export type Topology = z.output<typeof topologySchema>;
export type ExchangeSettings = z.output<typeof exchange>;
export type QueueSettings = z.output<typeof queue>;

type Bound<Input extends { bind?: Record<string, unknown> }, Source extends string> = Omit<Input, "bind"> & {
  bind?: Partial<Record<Source, NonNullable<Input["bind"]>[string]>>;
};

/** What a user writes. The names of the exchanges and queues are part of the type. */
export interface TopologyInput<E extends string, Q extends string> {
  vhost: string;
  exchanges?: Record<E, Bound<z.input<typeof exchange>, NoInfer<E>>>;
  queues?: Record<Q, Bound<z.input<typeof queue>, NoInfer<E>>>;
  apps?: Record<string, { publishes?: NoInfer<E>[]; consumes?: NoInfer<Q>[]; namespace?: string }>;
}
