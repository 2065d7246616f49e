import type { Arguments, BrokerObjects } from "../../topology/broker-objects.ts";
import { sentArguments, sentPolicyValue, type WithArguments } from "../../topology/provider-values.ts";
import { bindingSubject, show, type Subject } from "../finding.ts";
import type { StackDescription } from "../input.ts";
import { ifKnown, markUnknown, UnknownValue } from "../unknown.ts";

/** The inputs of the provider's resources, all in one shape. */
interface Inputs {
  name?: string;
  vhost?: string;
  defaultQueueType?: string;
  settings?: { type?: string; durable?: boolean; autoDelete?: boolean } & WithArguments;
  source?: string;
  destination?: string;
  destinationType?: string;
  routingKey?: string;
  policy?: { pattern?: string; applyTo?: string; priority?: number; definition?: Arguments };
  username?: string;
  password?: string;
}

/** What one `@pulumi/rabbitmq` resource puts on the broker. */
export interface Declaration {
  subject: Subject;
  objects?: Partial<BrokerObjects>;
  credentials?: StackDescription["credentials"];
  /** Why the resource could not be read in full, and the section that may therefore lack it. */
  unreadable?: { message: string; section?: keyof BrokerObjects };
  /** It has `arguments`, where every value is sent as a string. */
  sendsStrings?: boolean;
}

const SECTIONS = new Map<string, [Subject["kind"], (keyof BrokerObjects)?]>([
  ["rabbitmq:index/vHost:VHost", ["stack", "vhosts"]],
  ["rabbitmq:index/exchange:Exchange", ["exchange", "exchanges"]],
  ["rabbitmq:index/queue:Queue", ["queue", "queues"]],
  ["rabbitmq:index/binding:Binding", ["binding", "bindings"]],
  ["rabbitmq:index/policy:Policy", ["policy", "policies"]],
  ["rabbitmq:index/user:User", ["stack"]],
]);

/** The names that a resource takes from other resources, where a preview cannot tell them. */
export interface References {
  names: Record<string, string>;
  /** False where the program may have changed a name on the way, with `apply`. */
  certain: boolean;
}

const ADVICE = "Pass a plain value, or check the broker afterwards.";

/** Undefined for a resource that the rules have nothing to say about. */
export function declaration(
  type: string,
  resourceName: string,
  props: object,
  { names, certain }: References = { names: {}, certain: true },
): Declaration | undefined {
  const [kind, section] = SECTIONS.get(type) ?? [];
  if (!kind) return undefined;
  try {
    const inputs = Object.setPrototypeOf({ ...names }, readable(props) as object) as Inputs & WithArguments;
    const found = read(section, resourceName, inputs);
    const guesses = Object.entries(names).map(([key, name]) => `its ${key} is ${show(name)}`);
    if (certain || guesses.length === 0) return found;
    const message = `was checked as if ${guesses.join(" and ")}, which a preview cannot confirm. ${ADVICE}`;
    return { ...found, unreadable: { message, section } };
  } catch (error) {
    if (!(error instanceof UnknownValue || error instanceof SyntaxError)) throw error;
    const cause =
      error instanceof UnknownValue
        ? `a preview cannot tell its ${error.message}. ${ADVICE}`
        : `its argumentsJson is not JSON (${error.message}). Correct it.`;
    const message = `was not checked, because ${cause}`;
    return { subject: { kind, vhost: "", name: resourceName }, unreadable: { message, section } };
  }
}

function read(
  section: keyof BrokerObjects | undefined,
  resourceName: string,
  inputs: Inputs & WithArguments,
): Declaration {
  // The defaults are the provider's: notably, nothing is durable unless it says so.
  const { name = resourceName, vhost = "/", settings = {} } = inputs;
  const flags = { durable: () => settings.durable ?? false, auto_delete: () => settings.autoDelete ?? false };
  switch (section) {
    case "vhosts":
      return {
        subject: { kind: "stack", vhost: "", name },
        objects: { vhosts: [{ name, default_queue_type: inputs.defaultQueueType }] },
      };
    case "exchanges": {
      const exchange = withUnknowns(
        { vhost, name, type: settings.type ?? "" },
        { ...flags, arguments: () => sent(settings) },
      );
      return { subject: { kind: "exchange", vhost, name }, objects: { exchanges: [exchange] } };
    }
    case "queues":
      return {
        subject: { kind: "queue", vhost, name },
        objects: { queues: [withUnknowns({ vhost, name }, { ...flags, arguments: () => sent(settings) })] },
        sendsStrings: ifKnown(() => !settings.argumentsJson),
      };
    case "bindings": {
      const { source = "", destination = "", destinationType, routingKey = "" } = inputs;
      const destination_type = destinationType === "exchange" ? "exchange" : "queue";
      const binding = withUnknowns({ vhost, source, destination, destination_type, routing_key: routingKey } as const, {
        arguments: () => sent(inputs),
      });
      return { subject: bindingSubject(binding), objects: { bindings: [binding] } };
    }
    case "policies": {
      const { pattern = "", applyTo = "all", priority = 0, definition = {} } = inputs.policy ?? {};
      const policy = {
        vhost,
        name,
        pattern,
        "apply-to": applyTo,
        priority,
        definition: mapValues(definition, sentPolicyValue),
      };
      return { subject: { kind: "policy", vhost, name }, objects: { policies: [policy] } };
    }
    default: {
      // A password that is unknown at preview is generated, so it is not a well-known one.
      const password = ifKnown(() => inputs.password);
      const subject = { kind: "stack", vhost: "", name: `RabbitMQ user ${name}` } as const;
      return { subject, credentials: [{ server: "RabbitMQ", user: name, password }] };
    }
  }
}

function sent(inputs: WithArguments): Arguments {
  return sentArguments(inputs, (strings) => mapValues(strings, String));
}

function mapValues(args: Arguments, convert: (value: unknown) => unknown): Arguments {
  return withUnknowns({}, Object.fromEntries(Object.keys(args).map((key) => [key, () => convert(args[key])])));
}

/** Adds fields to `known`, each of which may turn out to be unknown without taking the others with it. */
function withUnknowns<Known extends object, Fields extends object>(
  known: Known,
  fields: { [Key in keyof Fields]: () => Fields[Key] },
): Known & Fields {
  for (const [key, read] of Object.entries<() => unknown>(fields)) {
    try {
      Object.defineProperty(known, key, { value: read(), enumerable: true });
    } catch (error) {
      // The policy SDK does not export the class of the error that its proxies throw.
      if (!(error instanceof UnknownValue || (error instanceof Error && "unknownTypeSentinel" in error))) throw error;
      markUnknown(known, key);
    }
  }
  return known as Known & Fields;
}

/** A copy of the SDK's proxied properties, whose unknown values throw our own error. Nulls count as absent. */
export function readable(value: unknown): unknown {
  if (typeof value !== "object" || value === null) return value ?? undefined;
  const fields = Object.keys(value).map((key) => [key, () => readable((value as Arguments)[key])] as const);
  return withUnknowns(Array.isArray(value) ? [] : {}, Object.fromEntries(fields));
}
