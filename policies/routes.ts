import { type Binding, DEDUPLICATION, type Exchange, type Queue } from "../topology/broker-objects.ts";
import { gateTarget } from "../topology/gates.ts";
import type { Broker } from "./broker.ts";
import { cached, groupBy, scoped } from "./collections.ts";
import { TopicIndex } from "./topic-index.ts";
import { ifKnown } from "./unknown.ts";

/** A place on a message's way: an exchange with one routing key, a set of bindings, a gate, or a queue. */
export interface Step {
  next: Step[];
  previous: Step[];
  exchange?: Exchange;
  /** A queue's next steps are those of its dead letters. */
  queue?: Queue;
  /** A gate stores nothing, so its step has no `queue`, and leads on to its target. */
  gate?: Queue;
  /** Where the message goes from here depends on what it carries. */
  uncertain?: boolean;
}

export interface DeadLetterRoute {
  /** Undefined when the message keeps a key that the declarations do not show. */
  key: string | undefined;
  /** False for a key that only stands for those matching a pattern. */
  exact: boolean;
  start: Step;
}

interface BindingIndex {
  byKey: Map<string, Binding[]>;
  topics?: TopicIndex<Binding[]>;
}

export function fansOut({ type }: Exchange): boolean {
  return type === "fanout" || type === DEDUPLICATION;
}

/**
 * The ways that dead letters, and messages leaving a dedup exchange, can take. Steps are shared between all the
 * messages that pass them, so the graph grows with the declarations and not with the number of paths.
 */
export class Routes {
  readonly steps: Step[] = [];
  readonly #broker: Broker;
  readonly #queues = new Map<Queue, Step>();
  readonly #gates = new Map<Queue, Step>();
  readonly #publishes = new Map<string, Step>();
  readonly #groups = new Map<Binding[], { queues: Step; exchanges: string[] }>();
  readonly #indexes = new Map<Binding[], BindingIndex>();
  readonly #deadLetters = new Map<Queue, DeadLetterRoute[]>();
  /** Work still to do, kept here since a chain of exchanges can be longer than the call stack. */
  readonly #pending: (() => void)[] = [];

  constructor(broker: Broker) {
    this.#broker = broker;
    for (const queue of broker.objects.queues) ifKnown(() => this.deadLetters(queue));
    for (const { vhost, name, type } of broker.objects.exchanges) if (type === DEDUPLICATION) this.publish(vhost, name);
  }

  at(queue: Queue): Step {
    return cached(this.#queues, queue, () => this.#step({ queue }));
  }

  /** Where a message enters an exchange. Without a key, it may take any binding. */
  publish(vhost: string, exchange: string, key?: string): Step {
    const step = this.#enter(vhost, exchange, key);
    for (let work; (work = this.#pending.pop());) ifKnown(work);
    return step;
  }

  deadLetters(queue: Queue): DeadLetterRoute[] {
    return cached(this.#deadLetters, queue, () => {
      const exchange = this.#broker.setting(queue, "dead-letter-exchange");
      if (typeof exchange !== "string") return [];
      return this.#deadLetterKeys(queue).map(({ key, exact }) => {
        const start = this.publish(queue.vhost, exchange, key);
        link(this.at(queue), start);
        return { key, exact, start };
      });
    });
  }

  /** Without a key of its own, a dead letter keeps the one that brought it to the queue. */
  #deadLetterKeys(queue: Queue): Omit<DeadLetterRoute, "start">[] {
    const own = this.#broker.setting(queue, "dead-letter-routing-key");
    if (typeof own === "string") return [{ key: own, exact: true }];
    const bindings = this.#broker.bindingsTo(queue);
    if (bindings.length === 0) return [{ key: queue.name, exact: true }];

    const keys = new Map<string | undefined, boolean>();
    for (const { vhost, source, routing_key: key } of bindings) {
      const type = this.#broker.exchange(vhost, source)?.type;
      const exact = type === "direct" || (type === "topic" && !/(^|\.)[*#](\.|$)/.test(key));
      if (exact || type === "topic") keys.set(key, exact);
      if (!exact) keys.set(undefined, false);
    }
    return [...keys].map(([key, exact]) => ({ key, exact }));
  }

  #enter(vhost: string, name: string, key: string | undefined): Step {
    return cached(this.#publishes, scoped(scoped(vhost, name), key === undefined ? "" : `=${key}`), () => {
      const exchange = this.#broker.exchange(vhost, name);
      const step = this.#step({ exchange });
      if (exchange) this.#pending.push(() => this.#route(step, exchange, key));
      return step;
    });
  }

  #route(step: Step, exchange: Exchange, key: string | undefined): void {
    const { vhost } = exchange;
    if (exchange.name === "") {
      step.uncertain = key === undefined;
      const queue = key === undefined ? undefined : this.#broker.queue(vhost, key);
      if (queue) link(step, this.#arrive(queue));
      return;
    }

    const all = this.#broker.bindingsFrom(exchange);
    let matches = all.length > 0 ? [all] : [];
    if (key !== undefined && (exchange.type === "direct" || exchange.type === "topic")) {
      matches = all.length > 0 ? this.#matching(exchange, all, key) : [];
    } else {
      step.uncertain = all.length > 0 && !fansOut(exchange);
    }
    for (const bindings of matches) {
      const { queues, exchanges } = this.#group(bindings);
      link(step, queues);
      for (const name of exchanges) link(step, this.#enter(vhost, name, key));
    }
    if (matches.length > 0 && !step.uncertain) return;
    const alternate = this.#broker.alternateExchange(exchange);
    if (alternate !== undefined) link(step, this.#enter(vhost, alternate, key));
  }

  #matching({ type }: Exchange, all: Binding[], key: string): Binding[][] {
    const { byKey, topics } = cached(this.#indexes, all, () => {
      const byKey = groupBy(all, ({ routing_key }) => routing_key);
      return { byKey, topics: type === "topic" ? new TopicIndex(byKey) : undefined };
    });
    return topics?.matching(key) ?? [byKey.get(key)].filter((bindings) => bindings !== undefined);
  }

  #group(bindings: Binding[]): { queues: Step; exchanges: string[] } {
    return cached(this.#groups, bindings, () => {
      const queues = this.#step({});
      const exchanges = new Set<string>();
      for (const { vhost, destination, destination_type } of bindings) {
        const queue = this.#broker.queue(vhost, destination);
        if (destination_type === "exchange") exchanges.add(destination);
        else if (queue) link(queues, this.#arrive(queue));
      }
      return { queues, exchanges: [...exchanges] };
    });
  }

  #arrive(queue: Queue): Step {
    const name = ifKnown(() => gateTarget(queue));
    if (name === undefined) return this.at(queue);
    return cached(this.#gates, queue, () => {
      const [step, target] = [this.#step({ gate: queue }), this.#broker.queue(queue.vhost, name)];
      if (target) link(step, this.at(target));
      return step;
    });
  }

  #step(place: Pick<Step, "exchange" | "gate" | "queue">): Step {
    const step = { next: [], previous: [], ...place };
    this.steps.push(step);
    return step;
  }
}

/** For `broker.once`. */
export const routes = (broker: Broker): Routes => new Routes(broker);

function link(from: Step, to: Step): void {
  from.next.push(to);
  to.previous.push(from);
}
