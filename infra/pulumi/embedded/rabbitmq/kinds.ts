/**
 * The resource types of `@pulumi/rabbitmq` that a topology uses. Where the official provider has a quirk, it is kept:
 * what works here must work in staging.
 */
import { z } from "zod";
import { parseOrUndefined } from "../../../../consumer-kit/core/json.ts";
import type { Arguments, Exchange, Permission, Policy, Queue } from "../../../../topology/broker-objects.ts";
import { sentArguments, sentPolicyDefinition } from "../../../../topology/provider-values.ts";
import { bindingsPath, type LiveBinding } from "../../../clients/bindings.ts";
import { api, type Management } from "../../../clients/management.ts";

export interface Kind<Inputs = Record<string, unknown>> {
  schema: z.ZodType<Inputs>;
  /** The inputs whose change replaces the resource. Others update it. */
  replacedBy: string[];
  /** Returns the resource's id. */
  create(broker: Management, inputs: Inputs): Promise<string>;
  /** Whether `create` also serves as the update. The official provider cannot update the other types. */
  updatable?: true;
  /** Undefined when the object is gone. `known` is the stored state, which is empty at an import. */
  read(broker: Management, id: string, known: Partial<Inputs>): Promise<object | undefined>;
  remove(broker: Management, id: string): Promise<void>;
}

const kind = <Inputs>(definition: Kind<Inputs>): Kind => definition as Kind;

const strings = z.record(z.string(), z.union([z.string(), z.number(), z.boolean()]).transform(String));
const flag = z.boolean().default(false);
const vhost = z.string().default("/");

const isJson = (text: string): boolean => parseOrUndefined(text) !== undefined;

const eitherArguments = {
  arguments: strings.optional(),
  argumentsJson: z.string().refine(isJson, "contains invalid JSON").optional(),
};
type EitherArguments = z.output<z.ZodObject<typeof eitherArguments>>;
const notBoth = [
  (inputs: EitherArguments): boolean => !(inputs.arguments && inputs.argumentsJson),
  '"arguments" conflicts with "argumentsJson"',
] as const;

function readBack(live: Arguments, known: EitherArguments | undefined): EitherArguments {
  const typed = known?.argumentsJson || Object.values(live).some((value) => typeof value !== "string");
  return typed ? { argumentsJson: JSON.stringify(live) } : { arguments: live as Record<string, string> };
}

/** The path of an object whose id is NAME@VHOST. */
function pathOf(collection: string, id: string): string {
  const [name, vhost, ...rest] = id.split("@");
  if (name === undefined || vhost === undefined || rest.length > 0)
    throw new Error(`Unable to parse resource id: ${id}`);
  return api`${collection}/${vhost}/${name}`;
}

async function put(broker: Management, collection: string, vhost: string, name: string, body: object): Promise<string> {
  await broker.put(api`${collection}/${vhost}/${name}`, body);
  return `${name}@${vhost}`;
}

const queue = kind({
  schema: z.strictObject({
    name: z.string(),
    vhost,
    settings: z.strictObject({ durable: flag, autoDelete: flag, ...eitherArguments }).refine(...notBoth),
  }),
  replacedBy: ["name", "vhost", "settings"],
  create: (broker, { name, vhost, settings }) =>
    put(broker, "queues", vhost, name, {
      durable: settings.durable,
      auto_delete: settings.autoDelete,
      arguments: sentArguments(settings),
    }),
  async read(broker, id, known) {
    const live = await broker.find<Queue>(`${pathOf("queues", id)}?disable_stats=true`);
    if (!live) return undefined;
    const settings = {
      durable: live.durable,
      autoDelete: live.auto_delete,
      ...readBack(live.arguments, known.settings),
    };
    return { name: live.name, vhost: live.vhost, settings };
  },
  remove: (broker, id) => broker.delete(pathOf("queues", id)),
});

const exchange = kind({
  schema: z.strictObject({
    name: z.string(),
    vhost,
    settings: z.strictObject({ type: z.string(), durable: flag, autoDelete: flag, arguments: strings.optional() }),
  }),
  replacedBy: ["name", "vhost"],
  create: (broker, { name, vhost, settings: { type, durable, autoDelete, ...rest } }) =>
    put(broker, "exchanges", vhost, name, { type, durable, auto_delete: autoDelete, arguments: sentArguments(rest) }),
  async read(broker, id) {
    const live = await broker.find<Exchange>(`${pathOf("exchanges", id)}?disable_stats=true`);
    if (!live) return undefined;
    const settings = {
      type: live.type,
      durable: live.durable,
      autoDelete: live.auto_delete,
      arguments: live.arguments,
    };
    return { name: live.name, vhost: live.vhost, settings };
  },
  remove: (broker, id) => broker.delete(pathOf("exchanges", id)),
});

/** A binding's id is VHOST/SOURCE/DESTINATION/TYPE/KEY, in which only the vhost's slashes are escaped. */
function parseBindingId(id: string): { path: string; key: string } {
  const [vhost = "", source = "", destination = "", type = "", key] = id.split("/");
  if (key === undefined) throw new Error("Unable to determine binding ID");
  return { path: bindingsPath(decodeURIComponent(vhost), source, type, destination), key };
}

const binding = kind({
  schema: z
    .strictObject({
      source: z.string(),
      vhost: z.string(),
      destination: z.string(),
      destinationType: z.string(),
      routingKey: z.string().optional(),
      ...eitherArguments,
    })
    .refine(...notBoth),
  replacedBy: ["source", "vhost", "destination", "destinationType", "routingKey", "arguments", "argumentsJson"],
  async create(broker, inputs) {
    const { vhost, source, destination, destinationType: type, routingKey = "" } = inputs;
    const body = { routing_key: routingKey, arguments: sentArguments(inputs) };
    const { location = "" } = await broker.send("POST", bindingsPath(vhost, source, type, destination), body);
    const key = decodeURIComponent(location.slice(location.lastIndexOf("/") + 1));
    return [vhost.replace(/[%/]/g, encodeURIComponent), source, destination, type, key].join("/");
  },
  async read(broker, id, known) {
    const { path, key } = parseBindingId(id);
    const live = (await broker.find<LiveBinding[]>(path))?.find((each) => each.properties_key === key);
    if (!live) return undefined;
    const { vhost, source, destination, destination_type: destinationType, routing_key: routingKey } = live;
    return {
      vhost,
      source,
      destination,
      destinationType,
      routingKey,
      propertiesKey: key,
      ...readBack(live.arguments, known),
    };
  },
  remove(broker, id) {
    const { path, key } = parseBindingId(id);
    return broker.delete(`${path}/${encodeURIComponent(key)}`);
  },
});

const policy = kind({
  schema: z.strictObject({
    name: z.string(),
    vhost: z.string(),
    policy: z.strictObject({ pattern: z.string(), priority: z.int(), applyTo: z.string(), definition: strings }),
  }),
  replacedBy: ["name", "vhost"],
  create(broker, { name, vhost, policy: { pattern, priority, applyTo, definition: texts } }) {
    const definition = sentPolicyDefinition(texts);
    return put(broker, "policies", vhost, name, { pattern, priority, "apply-to": applyTo, definition });
  },
  updatable: true,
  async read(broker, id) {
    const live = await broker.find<Policy>(pathOf("policies", id));
    if (!live) return undefined;
    const definition = Object.fromEntries(Object.entries(live.definition).map(([key, value]) => [key, String(value)]));
    const { name, vhost, pattern, priority } = live;
    return { name, vhost, policy: { pattern, priority, applyTo: live["apply-to"], definition } };
  },
  remove: (broker, id) => broker.delete(pathOf("policies", id)),
});

const permissions = kind({
  schema: z.strictObject({
    user: z.string(),
    vhost,
    permissions: z.strictObject({ configure: z.string(), write: z.string(), read: z.string() }),
  }),
  replacedBy: ["user", "vhost"],
  create: (broker, { user, vhost, permissions }) => put(broker, "permissions", vhost, user, permissions),
  updatable: true,
  async read(broker, id) {
    const live = await broker.find<Permission>(pathOf("permissions", id));
    if (!live) return undefined;
    const { user, vhost, configure, write, read } = live;
    return { user, vhost, permissions: { configure, write, read } };
  },
  remove: (broker, id) => broker.delete(pathOf("permissions", id)),
});

const user = kind({
  schema: z.strictObject({ name: z.string(), password: z.string(), tags: z.array(z.string()).optional() }),
  replacedBy: ["name"],
  async create(broker, { name, password, tags = [] }) {
    await broker.put(api`users/${name}`, { password, tags: tags.join(",") });
    return name;
  },
  updatable: true,
  async read(broker, id, known) {
    const live = await broker.find<{ tags: string[] }>(api`users/${id}`);
    return live && { name: id, password: known.password, tags: live.tags.length > 0 ? live.tags : known.tags };
  },
  remove: (broker, id) => broker.delete(api`users/${id}`),
});

const virtualHost = kind({
  schema: z.strictObject({ name: z.string() }),
  replacedBy: ["name"],
  async create(broker, { name }) {
    await broker.put(api`vhosts/${name}`);
    return name;
  },
  read: async (broker, id) => (await broker.find<object>(api`vhosts/${id}`)) && { name: id },
  remove: (broker, id) => broker.delete(api`vhosts/${id}`),
});

export const KINDS: Record<string, Kind> = {
  "rabbitmq:index/binding:Binding": binding,
  "rabbitmq:index/exchange:Exchange": exchange,
  "rabbitmq:index/permissions:Permissions": permissions,
  "rabbitmq:index/policy:Policy": policy,
  "rabbitmq:index/queue:Queue": queue,
  "rabbitmq:index/user:User": user,
  "rabbitmq:index/vHost:VHost": virtualHost,
};
