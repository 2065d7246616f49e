import { hash } from "node:crypto";
import * as pulumi from "@pulumi/pulumi";
import * as rabbitmq from "@pulumi/rabbitmq";
import type { Arguments, BrokerObjects } from "../../topology/broker-objects.ts";
import { gateTarget, isGate } from "../../topology/gates.ts";

interface Declaration {
  objects: BrokerObjects;
  users: { name: string; password: pulumi.Input<string> }[];
  keepVhost?: boolean;
  /** Runs once a vhost's resource exists. Everything in the vhost waits for it. */
  afterVhost: () => Promise<void>;
}

/**
 * Registers one resource for each broker object. Each is named after the object and uses `deleteBeforeReplace`.
 * Otherwise a replacement would redeclare the existing object, and then delete it as the old resource.
 * Returns the queues and the bindings. A binding depends on its source and its destination.
 */
export function createObjects(
  prefix: string,
  { objects, users, keepVhost, afterVhost }: Declaration,
  shared: pulumi.CustomResourceOptions,
): pulumi.CustomResource[] {
  const opts = { ...shared, deleteBeforeReplace: true };
  // These names are stored in users' state. ":" is escaped because "::" separates the parts of a URN.
  const id = (...parts: string[]): string =>
    [prefix, ...parts.map((part) => part.replace(/[%/:]/g, encodeURIComponent))].join("/");

  // Using a resource's output as a name makes Pulumi order the two, and re-create a binding with its queue.
  const outputs = new Map<string, pulumi.Output<string>>();
  const remember = (output: pulumi.Output<string>, ...key: string[]): unknown => outputs.set(id(...key), output);
  const refer = (...key: string[]): pulumi.Input<string> => outputs.get(id(...key)) ?? (key.at(-1) as string);

  for (const { name } of objects.vhosts) {
    const vhost = new rabbitmq.VHost(id(name), { name }, { ...opts, retainOnDelete: keepVhost });
    remember(
      vhost.name.apply((known) => afterVhost().then(() => known)),
      "vhost",
      name,
    );
  }

  for (const { vhost, name, type, durable, auto_delete: autoDelete, arguments: args } of objects.exchanges) {
    const settings = { type, durable, autoDelete, arguments: args as Record<string, string> };
    // For changed settings the provider plans an update, which it cannot perform.
    const own = { ...opts, replaceOnChanges: ["settings"] };
    const exchange = new rabbitmq.Exchange(id(vhost, name), { vhost: refer("vhost", vhost), name, settings }, own);
    remember(exchange.name, "exchange", vhost, name);
  }

  const queues = new Map<string, rabbitmq.Queue>();
  for (const each of objects.queues.toSorted((a, b) => Number(isGate(a)) - Number(isGate(b)))) {
    const { vhost, name, durable, auto_delete: autoDelete, arguments: args } = each;
    // A plain queue may state no type. RabbitMQ would add one, and the provider would then replace the queue.
    const settings = { durable, autoDelete, argumentsJson: toJson({ "x-queue-type": "classic", ...args }) };
    // A gate without its target refuses publishes, so it is created after the target and deleted before it.
    const own = { ...opts, dependsOn: queues.get(id(vhost, gateTarget(each) ?? "")) };
    const queue = new rabbitmq.Queue(id(vhost, name), { vhost: refer("vhost", vhost), name, settings }, own);
    remember(queue.name, "queue", vhost, name);
    queues.set(id(vhost, name), queue);
  }

  for (const { vhost, name, pattern, priority, "apply-to": applyTo, definition } of objects.policies) {
    const texts = Object.fromEntries(Object.entries(definition).map(([key, value]) => [key, String(value)]));
    const policy = { pattern, priority, applyTo, definition: texts };
    new rabbitmq.Policy(id(vhost, name), { vhost: refer("vhost", vhost), name, policy }, opts);
  }

  const bindings = objects.bindings.map((binding) => {
    const { vhost, source, destination, destination_type: type, routing_key: routingKey } = binding;
    const argumentsJson = toJson(binding.arguments);
    const digest = argumentsJson ? [hash("sha256", argumentsJson).slice(0, 16)] : [];
    return new rabbitmq.Binding(
      id(vhost, source, type, destination, routingKey, ...digest),
      {
        vhost: refer("vhost", vhost),
        source: refer("exchange", vhost, source),
        destination: refer(type, vhost, destination),
        destinationType: type,
        routingKey,
        argumentsJson,
      },
      opts,
    );
  });

  for (const { name, password } of users) {
    remember(new rabbitmq.User(id(name), { name, password }, opts).name, "user", name);
  }

  for (const { vhost, user, ...permissions } of objects.permissions) {
    // A dedup exchange remembers a key that it could not route, so nobody may publish before every binding is there.
    const own = { ...opts, dependsOn: bindings };
    new rabbitmq.Permissions(
      id(vhost, user),
      { vhost: refer("vhost", vhost), user: refer("user", user), permissions },
      own,
    );
  }
  return [...queues.values(), ...bindings];
}

/** Keeps the values' types, which the provider's `arguments` would turn into strings. The keys are sorted. */
function toJson(args: Arguments): string | undefined {
  const entries = Object.entries(args).sort(([a], [b]) => (a < b ? -1 : 1));
  return entries.length > 0 ? JSON.stringify(Object.fromEntries(entries)) : undefined;
}
