import { z } from "zod";
import type { BrokerObjects, Policy } from "./broker-objects.ts";

/** Older exports write a table as a list of pairs, and so an empty one as `[]`. */
const table = z.preprocess(
  (value) =>
    Array.isArray(value) && value.every(Array.isArray)
      ? (Object.fromEntries(value as [string, unknown][]) as unknown)
      : (value ?? {}),
  z.custom<Record<string, unknown>>(
    (value) => typeof value === "object" && !Array.isArray(value),
    "Expected an object",
  ),
);

/** RabbitMQ's management API reads these strings as booleans too. */
const flag = (fallback: boolean): z.ZodType<boolean> =>
  z.preprocess(
    (value) => (value === "true" || value === "false" ? value === "true" : (value ?? fallback)),
    z.boolean(),
  );

const section = <Item extends z.ZodType>(item: Item): z.ZodType<z.output<Item>[]> =>
  z.preprocess((value) => value ?? [], z.array(item));

const named = { vhost: z.string().optional(), name: z.string() };
const declared = { ...named, durable: flag(true), auto_delete: flag(false), arguments: table };
const policyBody = z.object({
  pattern: z.string(),
  "apply-to": z.string().default("all"),
  priority: z.coerce.number().default(0),
  definition: table,
});
const vhostSettings = { default_queue_type: z.string().nullish(), metadata: table };

const sections = {
  vhosts: section(z.looseObject({ name: z.string(), ...vhostSettings })),
  exchanges: section(z.object({ ...declared, type: z.string(), internal: flag(false) })),
  queues: section(z.object({ ...declared, type: z.string().optional() })),
  bindings: section(
    z.object({
      vhost: named.vhost,
      source: z.string(),
      destination: z.string(),
      destination_type: z.enum(["queue", "exchange"]),
      routing_key: z.preprocess((value) => value ?? "", z.string()),
      arguments: table,
    }),
  ),
  policies: section(policyBody.extend(named)),
  permissions: section(
    z.object({ vhost: named.vhost, user: z.string(), configure: z.string(), write: z.string(), read: z.string() }),
  ),
  topic_permissions: section(z.object({ vhost: named.vhost, user: z.string() })),
  users: section(
    z.object({
      name: z.string(),
      password: z.string().nullish(),
      password_hash: z.string().nullish(),
      hashing_algorithm: z.string().nullish(),
    }),
  ),
  parameters: section(z.object({ ...named, component: z.string(), value: z.unknown() })),
  global_parameters: section(z.object({ name: z.string() })),
};
const versions = { rabbitmq_version: z.string().optional(), rabbit_version: z.string().optional() };
const definitionsSchema = z.looseObject({
  ...sections,
  ...versions,
  ...vhostSettings,
  original_vhost_name: z.string().optional(),
});

/** What an export says about itself. */
const PREAMBLE = [
  "product_name",
  "product_version",
  "rabbitmq_definition_format",
  "explanation",
  "description",
  "limits",
];

/** What a definitions file holds. */
export interface Definitions {
  version?: string;
  objects: BrokerObjects;
  /** The vhost of the objects that name none. */
  home: string;
  /** `index` is the place among the parameters. */
  operatorPolicies: (Policy & { index: number })[];
  users: z.output<typeof sections.users>;
  /** Everything else in the file, by name only: a parameter's value can hold a password. */
  others: { vhost?: string; what: string }[];
}

/** A value that is not as RabbitMQ writes it. `path` is its place in the document. */
export class DefinitionsError extends Error {
  constructor(
    message: string,
    readonly path: PropertyKey[] = [],
  ) {
    super(message);
  }
}

export function hasSections(document: object): boolean {
  return Object.keys(document).some((key) => Object.hasOwn(sections, key) || Object.hasOwn(versions, key));
}

/** Reads the parsed JSON of a whole broker's or one vhost's export. `defaultVhost` is for objects that name none. */
export function readDefinitions(document: unknown, defaultVhost?: string): Definitions {
  const keys = typeof document === "object" && document !== null ? Object.keys(document) : [];
  if (keys.length === 0 || !hasSections(document as object)) {
    throw new DefinitionsError(
      'This is not a RabbitMQ definitions file, which is an object with sections such as "queues" and "exchanges". "rabbitmqctl export_definitions" writes one. The Topology Operator\'s resources, and definitions in a ConfigMap, a Secret or Helm values, are read too.',
    );
  }
  const file = parse(definitionsSchema, document);
  const home = file.original_vhost_name ?? defaultVhost ?? "/";
  const place = <T extends { vhost?: string }>(items: T[]): (T & { vhost: string })[] =>
    items.map((item) => ({ ...item, vhost: item.vhost ?? home }));

  const objects = {
    exchanges: place(file.exchanges),
    // Some exports give a queue's type beside its arguments.
    queues: place(file.queues).map(({ type, ...queue }) =>
      type === "quorum" || type === "stream"
        ? { ...queue, arguments: { "x-queue-type": type, ...queue.arguments } }
        : queue,
    ),
    bindings: place(file.bindings),
    policies: place(file.policies),
    permissions: place(file.permissions),
  };
  const listed =
    file.vhosts.length > 0 || file.original_vhost_name === undefined ? file.vhosts : [{ ...file, name: home }];
  const vhosts = new Map(
    listed.map(({ name, default_queue_type: own, metadata }) => {
      const type = metadata.default_queue_type ?? own;
      return [name, { name, ...(typeof type === "string" && { default_queue_type: type }) }];
    }),
  );
  for (const { vhost } of Object.values(objects).flat()) if (!vhosts.has(vhost)) vhosts.set(vhost, { name: vhost });

  const parameters = place(file.parameters);
  const operatorPolicies = parameters.flatMap(({ component, vhost, name, value }, i) =>
    component === "operator_policy"
      ? { vhost, name, index: i, ...parse(policyBody, value, ["parameters", i, "value"]) }
      : [],
  );
  const quote = JSON.stringify;
  const others = [
    ...place(file.topic_permissions).map(({ vhost, user }) => ({
      vhost,
      what: `topic permissions of user ${quote(user)}`,
    })),
    ...parameters.map(({ vhost, component, name }) => ({
      vhost,
      what: `${quote(component)} parameter ${quote(name)}`,
    })),
    ...file.global_parameters.map(({ name }) => ({ what: `global parameter ${quote(name)}` })),
    ...listed.flatMap((vhost) =>
      ["description", "tags", "limits", "protected_from_deletion"]
        .filter((key) => isSet((vhost as Record<string, unknown>)[key]) || isSet(vhost.metadata[key]))
        .map((key) => ({ vhost: vhost.name, what: `the vhost's ${key}` })),
    ),
    ...keys
      .filter((key) => !Object.hasOwn(definitionsSchema.shape, key) && !PREAMBLE.includes(key))
      .map((key) => ({ what: `unknown section ${quote(key)}` })),
  ];
  return {
    version: /^\d.*/.exec(file.rabbitmq_version ?? file.rabbit_version ?? "")?.[0],
    home,
    objects: { vhosts: [...vhosts.values()], ...objects },
    operatorPolicies,
    users: file.users,
    others,
  };
}

function isSet(value: unknown): boolean {
  return Boolean(value) && (typeof value !== "object" || Object.keys(value as object).length > 0);
}

function parse<Schema extends z.ZodType>(schema: Schema, value: unknown, base: PropertyKey[] = []): z.output<Schema> {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const [first, ...rest] = result.error.issues;
  const path = [...base, ...(first?.path ?? [])];
  const more = rest.length > 0 ? ` (and ${rest.length} more)` : "";
  throw new DefinitionsError(`${z.core.toDotPath(path)} is not as RabbitMQ writes it. ${first?.message}${more}.`, path);
}

/** The part of some broker objects that lives in one vhost. */
export function inVhost(objects: BrokerObjects, vhost: string): BrokerObjects {
  const own = <T extends { vhost: string }>(items: T[]): T[] => items.filter((item) => item.vhost === vhost);
  return {
    vhosts: objects.vhosts.filter(({ name }) => name === vhost),
    exchanges: own(objects.exchanges),
    queues: own(objects.queues),
    bindings: own(objects.bindings),
    policies: own(objects.policies),
    permissions: own(objects.permissions),
  };
}
