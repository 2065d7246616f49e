import {
  type Binding,
  type BrokerObjects,
  DEDUPLICATION,
  type Exchange,
  type Policy,
  PREDECLARED_EXCHANGES,
  type Queue,
} from "../topology/broker-objects.ts";
import { HIGH_DELIVERY_LIMIT } from "../topology/compile.ts";
import { gateTarget } from "../topology/gates.ts";
import { parkedQueue, retryExchange } from "../topology/names.ts";
import { cached, groupBy, scoped } from "./collections.ts";
import type { BrokerDescription, CheckInput } from "./input.ts";
import { type Capability, PLUGINS } from "./plugins.ts";
import { APPLY_TO, PolicyIndex, unsupportedKeys } from "./policy-index.ts";
import { ifKnown, UnknownValue } from "./unknown.ts";

/** Where an argument and a policy both give one of these, the lower wins. */
const LIMITS = ["expires", "message-ttl", "max-length", "max-length-bytes", "delivery-limit", "consumer-timeout"];

function gatesByTarget({ objects }: Broker): Map<string, Queue[]> {
  const gates = objects.queues.filter((queue) => ifKnown(() => gateTarget(queue)));
  return groupBy(gates, (gate) => scoped(gate.vhost, gateTarget(gate) as string));
}

/** What a rule can ask about the objects around the one that it judges. No answer scans all of them. */
export class Broker {
  readonly objects: BrokerObjects;
  readonly description: BrokerDescription;
  readonly #exchanges: Map<string, Exchange>;
  readonly #queues: Map<string, Queue>;
  readonly #defaultTypes: Map<string, string | undefined>;
  readonly #bindingsFrom: Map<string, Binding[]>;
  readonly #bindingsTo: Map<string, Binding[]>;
  readonly #policies: PolicyIndex;
  readonly #operatorPolicies: PolicyIndex;
  readonly #matching = new Map<Queue | Exchange, Policy[]>();
  readonly #applied = new Map<Queue | Exchange, (Policy | undefined)[]>();
  readonly #derived = new Map<unknown, unknown>();
  readonly #cautious: boolean;

  /**
   * With `cautious`, `setting` also counts the limits of policies that only may apply: those that tie for priority,
   * and those whose pattern needs PCRE. The rules report such policies instead.
   */
  constructor(
    readonly input: CheckInput,
    { cautious = false } = {},
  ) {
    this.#cautious = cautious;
    const { vhosts = [], exchanges = [], queues = [], bindings = [], policies = [], permissions = [] } = input.objects;
    this.objects = { vhosts, exchanges, queues, bindings, policies, permissions };
    this.description = input.broker ?? {};
    this.#exchanges = new Map(exchanges.map((each) => [scoped(each.vhost, each.name), each]));
    this.#queues = new Map(queues.map((each) => [scoped(each.vhost, each.name), each]));
    this.#defaultTypes = new Map(vhosts.map((each) => [each.name, each.default_queue_type]));
    this.#bindingsFrom = groupBy(bindings, ({ vhost, source }) => scoped(vhost, source));
    this.#bindingsTo = groupBy(
      bindings.filter(({ destination_type }) => destination_type === "queue"),
      ({ vhost, destination }) => scoped(vhost, destination),
    );
    this.#policies = new PolicyIndex(policies);
    this.#operatorPolicies = new PolicyIndex(input.operatorPolicies ?? []);
  }

  /** Includes the exchanges that every vhost has. */
  exchange(vhost: string, name: string): Exchange | undefined {
    const declared = this.#exchanges.get(scoped(vhost, name));
    const type = name === "" ? "direct" : PREDECLARED_EXCHANGES.get(name);
    return declared ?? (type ? { vhost, name, type, durable: true, auto_delete: false, arguments: {} } : undefined);
  }

  queue(vhost: string, name: string): Queue | undefined {
    return this.#queues.get(scoped(vhost, name));
  }

  bindingsFrom({ vhost, name }: Exchange): Binding[] {
    return this.#bindingsFrom.get(scoped(vhost, name)) ?? [];
  }

  /** Includes the bindings to the queue's gates. */
  bindingsTo(queue: Queue): Binding[] {
    return [queue, ...this.gatesOf(queue)].flatMap(
      ({ vhost, name }) => this.#bindingsTo.get(scoped(vhost, name)) ?? [],
    );
  }

  /** The gates that forward to this queue. */
  gatesOf({ vhost, name }: Queue): Queue[] {
    return this.once(gatesByTarget).get(scoped(vhost, name)) ?? [];
  }

  /** Call it before concluding from an absence: where a preview hides objects, the rule counts as unchecked. */
  requireAll(...sections: (keyof BrokerObjects)[]): void {
    const open = sections.find((section) => this.input.incomplete?.includes(section));
    if (open) throw new UnknownValue(`all the ${open}`);
  }

  /** The type that the queue gets: its own, or else its vhost's default where the queue's flags allow that. */
  queueType(queue: Queue): string {
    const own = queue.arguments["x-queue-type"];
    if (typeof own === "string") return own;
    if (!queue.durable || queue.auto_delete) return "classic";
    if (!this.#defaultTypes.has(queue.vhost)) this.requireAll("vhosts");
    const fallback = this.#defaultTypes.get(queue.vhost);
    return fallback === "quorum" || fallback === "stream" ? fallback : "classic";
  }

  /** The policies whose pattern and `apply-to` fit, highest priority first, whether or not the type supports them. */
  matchingPolicies(object: Queue | Exchange): Policy[] {
    this.requireAll("policies");
    return cached(this.#matching, object, () =>
      this.#policies.matching(object.vhost, object.name, this.#target(object)),
    );
  }

  /** The one policy in force on an object, and then its operator policy, where it has them. */
  policies(object: Queue | Exchange): Policy[] {
    return this.#inForce(object).filter((policy) => policy !== undefined);
  }

  /** The value in force for a queue's setting, named as in a policy: "message-ttl" for `x-message-ttl`. */
  setting(queue: Queue, key: string): unknown {
    const own = queue.arguments[`x-${key}`];
    const isLimit = LIMITS.includes(key);
    const policyWins = key === "overflow" && this.queueType(queue) === "quorum";
    if (own !== undefined && !isLimit && !policyWins) return own;

    const [policy, operator] = this.#inForce(queue).map((each) => each?.definition[key]);
    const possible = this.#cautious ? this.#possiblyInForce(queue).map((each) => each.definition[key]) : [];
    if (!isLimit) return possible.includes("drop-head") ? "drop-head" : (operator ?? policy ?? own);
    const numbers = [own, policy, operator, ...possible].filter((value) => typeof value === "number");
    // From RabbitMQ 4 on, a negative delivery limit means none, and any real limit wins over it.
    const limits = numbers.filter((limit) => limit >= 0 || this.isAtLeast(4) === false);
    return limits.length > 0 ? Math.min(...limits) : (own ?? policy ?? operator);
  }

  /** The length or size limit in force on a queue, named as in a policy. Undefined when the queue is unbounded. */
  lengthLimit(queue: Queue): string | undefined {
    return ["max-length", "max-length-bytes"].find((key) => this.setting(queue, key) !== undefined);
  }

  /** Whether the queue has a limit at which it drops its oldest messages, instead of refusing new ones. */
  dropsOldest(queue: Queue): boolean {
    if (!this.lengthLimit(queue)) return false;
    const overflow = this.setting(queue, "overflow");
    return overflow !== "reject-publish" && !(overflow === "reject-publish-dlx" && this.queueType(queue) === "classic");
  }

  /** How often a message may return to the queue before the queue gives it up. Infinity when there is no limit. */
  deliveryLimit(queue: Queue): number {
    if (this.queueType(queue) !== "quorum") return Infinity;
    const isOld = this.isAtLeast(4) === false;
    const limit = this.setting(queue, "delivery-limit") ?? (isOld ? undefined : 20);
    return typeof limit !== "number" || (limit < 0 && !isOld) ? Infinity : Math.max(limit, 0);
  }

  /** Whether the delivery limit is low enough for messages to reach it. */
  limitsDeliveries(queue: Queue): boolean {
    return this.deliveryLimit(queue) < HIGH_DELIVERY_LIMIT;
  }

  alternateExchange(exchange: Exchange): string | undefined {
    const name =
      exchange.arguments["alternate-exchange"] ?? this.#inForce(exchange)[0]?.definition["alternate-exchange"];
    return typeof name === "string" ? name : undefined;
  }

  /** Whether the queue's argument or policy asks for deduplication. The community plugin takes all but `false` for yes. */
  asksToDeduplicate(queue: Queue): boolean {
    const value = queue.arguments[DEDUPLICATION] ?? this.#inForce(queue)[0]?.definition[DEDUPLICATION];
    return value !== undefined && !PLUGINS[this.#plugin ?? "community"].offValues.includes(value);
  }

  deduplicates(queue: Queue): boolean {
    return this.asksToDeduplicate(queue) && this.queueType(queue) === "classic";
  }

  /** Whether the queue has the companions that a topology gives it, so that the kit's precautions can be assumed. */
  isCompiled({ vhost, name }: Queue): boolean {
    return Boolean(this.exchange(vhost, retryExchange(name)) && this.queue(vhost, parkedQueue(name)));
  }

  /** True unless the input names another plugin. */
  get mayRunCommunityPlugin(): boolean {
    return this.#plugin === "community";
  }

  /** False when there is no plugin, which another rule reports. */
  pluginLacks(capability: Capability): boolean {
    return this.#plugin !== undefined && !PLUGINS[this.#plugin][capability];
  }

  /** Undefined when the version is not known. A version without a patch number counts as the newest of its series. */
  isAtLeast(major: number, minor = 0, patch = 0): boolean | undefined {
    const [actualMajor, actualMinor = 0, actualPatch = Infinity] =
      this.description.version?.match(/\d+/g)?.map(Number) ?? [];
    if (actualMajor === undefined) return undefined;
    return (actualMajor - major || actualMinor - minor || actualPatch - patch) >= 0;
  }

  /** Runs `derive` once a check, for a rule that needs an index of its own. */
  once<T>(derive: (broker: Broker) => T): T {
    return cached(this.#derived, derive, () => derive(this)) as T;
  }

  /** An unknown plugin counts as the weaker one. */
  get #plugin(): keyof typeof PLUGINS | undefined {
    const { plugin = "community" } = this.description;
    return plugin === "none" ? undefined : plugin;
  }

  #target(object: Queue | Exchange): string {
    return "type" in object ? "exchange" : this.queueType(object);
  }

  #possiblyInForce(queue: Queue): Policy[] {
    const type = this.queueType(queue);
    return [this.#policies, this.#operatorPolicies].flatMap((index, i) => {
      const priority = this.#inForce(queue)[i]?.priority ?? -Infinity;
      const unreadable = index.unreadable.filter(
        (each) => each.vhost === queue.vhost && APPLY_TO.get(each["apply-to"])?.includes(type),
      );
      return [...index.matching(queue.vhost, queue.name, type), ...unreadable].filter(
        (each) => each.priority >= priority && unsupportedKeys(each, type).length === 0,
      );
    });
  }

  #inForce(object: Queue | Exchange): (Policy | undefined)[] {
    this.requireAll("policies");
    return cached(this.#applied, object, () => {
      const target = this.#target(object);
      return [this.matchingPolicies(object), this.#operatorPolicies.matching(object.vhost, object.name, target)].map(
        (policies) => policies.find((each) => unsupportedKeys(each, target).length === 0),
      );
    });
  }
}
