import { isDeepStrictEqual } from "node:util";
import type { Binding, Exchange, Queue } from "../../topology/broker-objects.ts";
import type { LiveObjects } from "../clients/live.ts";

export interface Drift {
  kind: "exchange" | "queue" | "binding";
  name: string;
  /** Declared but absent, present with other settings, or present but not declared. */
  state: "missing" | "different" | "extra";
  /** A sentence that names the object. */
  message: string;
}

/** How the live objects of a vhost differ from the declared ones. */
export function drift(declared: LiveObjects, live: LiveObjects): Drift[] {
  const byName = ({ name }: Exchange | Queue): string => name;
  return [
    ...compare("exchange", declared.exchanges, live.exchanges, byName, exchangeSettings),
    ...compare("queue", declared.queues, live.queues, byName, queueSettings),
    ...compare("binding", declared.bindings, live.bindings, bindingName, () => ({})),
  ];
}

type Settings = Record<string, unknown>;

export function exchangeSettings({ type, durable, auto_delete, arguments: args }: Exchange): Settings {
  return { type, durable, auto_delete, ...args };
}

/** RabbitMQ 4 adds the type to a queue that was declared without one. */
export function queueSettings({ durable, auto_delete, arguments: args }: Queue): Settings {
  return { "x-queue-type": "classic", durable, auto_delete, ...args };
}

/** One clause for each setting that differs. */
export function differences(want: Settings, have: Settings): string[] {
  const show = (value: unknown): string => (value === undefined ? "not set" : JSON.stringify(value));
  return Object.keys({ ...want, ...have })
    .filter((key) => !isDeepStrictEqual(want[key], have[key]))
    .map((key) => `${key} is ${show(have[key])} on the broker and ${show(want[key])} in the topology`);
}

function compare<T>(
  kind: Drift["kind"],
  declared: T[],
  live: T[],
  nameOf: (object: T) => string,
  settingsOf: (object: T) => Settings,
): Drift[] {
  const index = (objects: T[]): Map<string, Settings> =>
    new Map(objects.map((object) => [nameOf(object), settingsOf(object)]));
  const [wanted, found] = [index(declared), index(live)];
  return [...new Set([...wanted.keys(), ...found.keys()])].flatMap((name): Drift[] => {
    const [want, have] = [wanted.get(name), found.get(name)];
    const subject = kind === "binding" ? `The binding ${name}` : `The ${kind} ${JSON.stringify(name)}`;
    if (!have) return [{ kind, name, state: "missing", message: `${subject} is declared, but is not on the broker.` }];
    if (!want) return [{ kind, name, state: "extra", message: `${subject} is on the broker, but is not declared.` }];
    const changes = differences(want, have);
    return changes.length > 0
      ? [{ kind, name, state: "different", message: `${subject} differs: ${changes.join("; ")}.` }]
      : [];
  });
}

export function bindingName(binding: Binding): string {
  const { source, destination, destination_type: type, routing_key: key, arguments: args } = binding;
  const sorted = Object.entries(args).sort(([a], [b]) => (a < b ? -1 : 1));
  const [from, to, via] = [source, destination, key].map((text) => JSON.stringify(text));
  return `from ${from} to ${type} ${to} with key ${via}${sorted.length > 0 ? ` and ${JSON.stringify(Object.fromEntries(sorted))}` : ""}`;
}
