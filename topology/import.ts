import type { z } from "zod";
import {
  type Arguments,
  type Binding,
  DEDUPLICATION,
  type Exchange,
  type Policy,
  PREDECLARED_EXCHANGES,
  type Queue,
  SINGLE_ACTIVE_CONSUMER,
  type Vhost,
} from "./broker-objects.ts";
import type { Definitions } from "./definitions.ts";
import * as schema from "./schema.ts";

type Settings = Record<string, unknown>;

/** Something that the topologies do not say, or say differently. */
export interface Omission {
  vhost?: string;
  /** One line, in which every name is quoted. */
  text: string;
}

/** The argument of `defineTopology` for each vhost, with every object plain, and whatever those leave out. */
export function importDefinitions({ objects, users, others }: Definitions): {
  topologies: Settings[];
  omissions: Omission[];
} {
  const omissions: Omission[] = [];
  const drafts = new Map<string, Draft>();
  for (const vhost of objects.vhosts) {
    const draft = new Draft(vhost, (text) => omissions.push({ vhost: vhost.name, text }));
    if (draft.open()) drafts.set(vhost.name, draft);
  }
  for (const exchange of objects.exchanges) drafts.get(exchange.vhost)?.addExchange(exchange);
  for (const queue of objects.queues) drafts.get(queue.vhost)?.addQueue(queue);
  for (const binding of objects.bindings) drafts.get(binding.vhost)?.addBinding(binding);
  for (const policy of objects.policies) drafts.get(policy.vhost)?.addPolicy(policy);

  for (const { name } of users) omissions.push({ text: `user ${quote(name)}: declare an app, which gets a user` });
  for (const { vhost, user } of objects.permissions) {
    omissions.push({
      vhost,
      text: `permissions of user ${quote(user)}: an app's follow from what it publishes and consumes`,
    });
  }
  for (const { vhost, what } of others) omissions.push({ vhost, text: `${what}: a topology has no place for that` });
  return { topologies: [...drafts.values()].map((draft) => draft.toInput()), omissions };
}

const quote = JSON.stringify;

interface Entry {
  settings: Settings;
  bind: Map<string, unknown[]>;
}

/** One vhost's topology while its objects are added. */
class Draft {
  readonly #entries = { exchange: new Map<string, Entry>(), queue: new Map<string, Entry>() };
  readonly #policies = new Map<string, Settings>();

  constructor(
    private readonly vhost: Vhost,
    private readonly omit: (text: string) => void,
  ) {}

  open(): boolean {
    if (!this.#fits("the vhost and everything in it", schema.vhostName, this.vhost.name)) return false;
    const type = this.#defaultType();
    if (type)
      this.omit(`default queue type ${quote(type)}: the Pulumi provider cannot set it, so each queue states its type`);
    return true;
  }

  addExchange({ name, type, internal, arguments: args, ...lifetime }: Exchange): void {
    // The broker has these already, and its import skips them too.
    if (name === "" || PREDECLARED_EXCHANGES.has(name)) return;
    const what = `exchange ${quote(name)}`;
    if (!this.#isNew(what, name, this.#entries.exchange) || !this.#fits(what, schema.exchangeType, type)) return;
    if (internal) this.omit(`"internal" on ${what}: the Pulumi provider cannot set it`);
    const strings = this.#arguments(what, args).flatMap(([key, value]) => {
      if (typeof value === "string") return [[key, value]];
      const isScalar = typeof value !== "object";
      const outcome = isScalar ? `so ${quote(value)} became text` : "so it is left out";
      this.omit(`argument ${quote(key)} of ${what}: the Pulumi provider sends only strings, ${outcome}`);
      return isScalar ? [[key, quote(value)]] : [];
    });
    const settings = { type, ...plain(lifetime), ...nonEmpty("arguments", strings) };
    this.#entries.exchange.set(name, { settings, bind: new Map() });
  }

  addQueue({ name, arguments: args, ...lifetime }: Queue): void {
    const what = `queue ${quote(name)}`;
    if (!this.#isNew(what, name, this.#entries.queue)) return;
    const rest = new Map(this.#arguments(what, args));
    const stated =
      rest.get("x-queue-type") ?? (lifetime.durable && !lifetime.auto_delete ? this.#defaultType() : undefined);
    const type = stated === "classic" || stated === "quorum" || stated === "stream" ? stated : undefined;
    if (type) rest.delete("x-queue-type");
    const dedupe = rest.get(DEDUPLICATION) === true && (type ?? "classic") === "classic" && rest.delete(DEDUPLICATION);
    const ordered =
      rest.get(SINGLE_ACTIVE_CONSUMER) === true && type !== "stream" && rest.delete(SINGLE_ACTIVE_CONSUMER);
    const settings = {
      ...(type && { type }),
      ...plain(lifetime),
      ...(dedupe && { dedupe }),
      ...(ordered && { ordered }),
      ...nonEmpty("arguments", [...rest]),
    };
    this.#entries.queue.set(name, { settings, bind: new Map() });
  }

  addBinding({ source, destination, destination_type: kind, routing_key: key, arguments: args }: Binding): void {
    const what = `binding from ${quote(source)} to ${kind} ${quote(destination)} with key ${quote(key)}`;
    if (!this.#fits(what, schema.binding, key)) return;
    if (!this.#entries.exchange.has(source) && !PREDECLARED_EXCHANGES.has(source)) {
      return this.omit(`${what}: its source is not in the topology`);
    }
    const builtIn = kind === "exchange" && PREDECLARED_EXCHANGES.get(destination);
    if (builtIn && !this.#entries.exchange.has(destination)) {
      this.#entries.exchange.set(destination, { settings: { type: builtIn, plain: true }, bind: new Map() });
    }
    const bind = this.#entries[kind].get(destination)?.bind;
    if (!bind) return this.omit(`${what}: its destination is not in the topology`);
    const entries = this.#arguments(what, args);
    const entry = entries.length > 0 ? { key, ...nonEmpty("arguments", entries) } : key;
    if (!bind.get(source)?.push(entry)) bind.set(source, [entry]);
  }

  addPolicy({ name, pattern, "apply-to": applyTo, priority, definition }: Policy): void {
    const what = `policy ${quote(name)}`;
    if (!this.#isNew(what, name, this.#policies, schema.vhostName)) return;
    const kept = this.#arguments(what, definition).filter(([key, value]) =>
      this.#fits(`key ${quote(key)} of ${what}`, schema.policyValue, value),
    );
    const settings = { pattern, applyTo, ...(priority !== 0 && { priority }), definition: Object.fromEntries(kept) };
    if (this.#fits(what, schema.policy, settings)) this.#policies.set(name, settings);
  }

  toInput(): Settings {
    const withBindings = (entries: Map<string, Entry>): unknown[][] =>
      [...entries].map(([name, { settings, bind }]) => {
        const sources = [...bind].map(([source, keys]) => [source, keys.length === 1 ? keys[0] : keys]);
        return [name, { ...settings, ...nonEmpty("bind", sources) }];
      });
    return {
      vhost: this.vhost.name,
      ...nonEmpty("exchanges", withBindings(this.#entries.exchange)),
      ...nonEmpty("queues", withBindings(this.#entries.queue)),
      ...nonEmpty("policies", [...this.#policies]),
    };
  }

  #defaultType(): string | undefined {
    return ["quorum", "stream"].find((type) => type === this.vhost.default_queue_type);
  }

  #isNew(what: string, name: string, taken: Map<string, unknown>, nameSchema: z.ZodType = schema.objectName): boolean {
    if (name === "__proto__") this.omit(`${what}: JavaScript objects reserve that name`);
    else if (taken.has(name)) this.omit(`a second ${what}: only the first is kept`);
    else return this.#fits(what, nameSchema, name);
    return false;
  }

  #fits(what: string, type: z.ZodType, value: unknown): boolean {
    const problem = type.safeParse(value).error?.issues[0];
    if (problem) this.omit(`${[what, ...problem.path.map(String)].join(": ")}: ${problem.message}`);
    return !problem;
  }

  #arguments(what: string, args: Arguments): [string, unknown][] {
    return Object.entries(args).filter(([key, value]) => {
      const isRounded = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
      const isReserved = key === "__proto__" || (typeof value === "object" && quote(value).includes('"__proto__":'));
      if (isRounded || isReserved) this.omit(`argument ${quote(key)} of ${what}: JavaScript cannot hold it exactly`);
      return !isRounded && !isReserved;
    });
  }
}

function plain({ durable, auto_delete: autoDelete }: Pick<Queue, "durable" | "auto_delete">): Settings {
  return { plain: true, ...(!durable && { durable }), ...(autoDelete && { autoDelete }) };
}

function nonEmpty(key: string, entries: unknown[][]): Settings {
  return entries.length > 0 ? { [key]: Object.fromEntries(entries as [string, unknown][]) } : {};
}
