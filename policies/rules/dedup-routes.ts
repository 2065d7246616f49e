import { DEDUPLICATION, type Queue } from "../../topology/broker-objects.ts";
import { retryExchange } from "../../topology/names.ts";
import type { Broker } from "../broker.ts";
import { show } from "../finding.ts";
import { cycles, leadingTo, queuesFrom } from "../reachability.ts";
import { routes, type Step } from "../routes.ts";
import { errorIf, type Rule } from "../rule.ts";
import { deadLettersAreConfirmed } from "./dead-letters.ts";
import { onDedupExchange } from "./dedup-exchanges.ts";

export const duplicatesDeadLettered: Rule = {
  name: "duplicates-dead-lettered",
  severity: "warning",
  description:
    "A dedup queue dead-letters each duplicate with the reason `maxlen`, among its real failures. A topology's `keepRejects` accepts that.",
  queue(queue, broker) {
    if (!broker.deduplicates(queue)) return;
    const target = broker.setting(queue, "dead-letter-exchange");
    if (typeof target !== "string" || (target === retryExchange(queue.name) && broker.isCompiled(queue))) return;
    return `deduplicates and dead-letters to ${show(target)}, so every duplicate arrives there with the reason "maxlen". Have its consumers skip that reason, or remove the dead-letter exchange.`;
  },
};

export const duplicatesToAlternate: Rule = {
  name: "duplicates-to-alternate",
  severity: "error",
  description:
    "A dedup exchange sends each duplicate to its alternate exchange. An error when that leads to a queue that also gets the original, and otherwise a warning.",
  exchange: onDedupExchange((exchange, broker) => {
    const alternate = broker.alternateExchange(exchange);
    if (alternate === undefined) return;
    const from = (name: string): Set<Queue> => queuesFrom(broker.once(routes).publish(exchange.vhost, name));
    const originals = broker.bindingsFrom(exchange).length > 0 ? from(exchange.name) : new Set();
    const both = [...from(alternate)].find((queue) => originals.has(queue));
    const outcome = both ? `, and queue ${show(both.name)} gets both copies` : " and is not returned to its publisher";
    return errorIf(
      both !== undefined,
      `has the alternate exchange ${show(alternate)}, so every duplicate goes there${outcome}. Set it on an exchange behind this one instead.`,
    );
  }),
};

/** Finds the target that a queue's dead letters reach, and says whether they do so whatever they carry. */
function deadLetterSearch(isTarget: (step: Step, broker: Broker) => boolean) {
  const search = (broker: Broker): Map<Step, Step>[] =>
    [({ uncertain }: Step) => !uncertain, () => true].map((passes) =>
      leadingTo(broker.once(routes).steps, (step) => isTarget(step, broker), passes),
    );
  return (queue: Queue, broker: Broker): { target: Step; certain: boolean } | undefined => {
    const ways = broker.once(routes).deadLetters(queue);
    const [certain, possible] = broker
      .once(search)
      .map((targets) => ways.map(({ start }) => targets.get(start)).find(Boolean));
    const target = certain ?? possible;
    return target && { target, certain: certain !== undefined };
  };
}

const dedupExchangeOnTheWay = deadLetterSearch(({ exchange }) => exchange?.type === DEDUPLICATION);
const dedupQueueAtTheEnd = deadLetterSearch(({ queue }, broker) => queue !== undefined && broker.deduplicates(queue));
const gateOnTheWay = deadLetterSearch(({ gate }) => gate !== undefined);
const allLoops = (broker: Broker): Map<Queue, Queue[]> => cycles(broker.once(routes).steps, () => true);

export const deadLetterThroughDedupExchange: Rule = {
  name: "dead-letter-through-dedup-exchange",
  severity: "error",
  description:
    "Dead letters or retries pass a dedup exchange, which drops those whose key it has seen. A warning where that depends on the message's routing key or headers.",
  queue(queue, broker) {
    const found = dedupExchangeOnTheWay(queue, broker);
    if (!found) return;
    return errorIf(
      found.certain,
      `${found.certain ? "dead-letters" : "can dead-letter"} through the dedup exchange ${show(found.target.exchange?.name)}, which drops a message whose key it has seen, so retries vanish. Dead-letter to an exchange that bypasses it.`,
    );
  },
};

export const deadLetterThroughGate: Rule = {
  name: "dead-letter-through-gate",
  severity: "warning",
  description:
    "Dead letters or retries pass a gate, which drops those whose key its target has stored. A loop that starts at the target passes, since a gate lets its target's own dead letters through.",
  queue(queue, broker) {
    const found = gateOnTheWay(queue, broker);
    const target = found?.target.next[0]?.queue;
    if (!target) return;
    const loop = broker.once(allLoops).get(queue);
    if (loop !== undefined && loop === broker.once(allLoops).get(target)) return;
    return `${found.certain ? "dead-letters" : "can dead-letter"} through the gate ${show(found.target.gate?.name)}, so a retry that keeps its key is dropped as a duplicate. Dead-letter to an exchange that is bound to ${show(target.name)} itself.`;
  },
};

export const deadLetterIntoDedupQueue: Rule = {
  name: "dead-letter-into-dedup-queue",
  severity: "error",
  description:
    "A dedup queue drops a dead letter or retry whose key it holds, and nobody is told. A warning for a loop that only the queue's own rejects enter, and where the route depends on the message. `at-least-once` dead-lettering passes, since it keeps the copy.",
  queue(queue, broker) {
    const found = dedupQueueAtTheEnd(queue, broker);
    const target = found?.target.queue;
    if (!target || deadLettersAreConfirmed(queue, broker)) return;
    const loop = broker.once(allLoops).get(queue);
    const isRejectLoop = loop !== undefined && loop === broker.once(allLoops).get(target);
    const harm = isRejectLoop
      ? "a waiting retry vanishes when another message with its key gets there first"
      : "a message vanishes when that queue holds its key, as it does while the original of a retry is unacknowledged";
    return errorIf(
      found.certain && !isRejectLoop,
      `${found.certain ? "dead-letters" : "can dead-letter"} into the dedup queue ${show(target.name)}, so ${harm}. Make this a quorum queue with "at-least-once" dead-lettering, or dead-letter to a plain queue.`,
    );
  },
};

const toAnyQueue = (broker: Broker): Map<Step, Step> =>
  leadingTo(broker.once(routes).steps, ({ queue }) => queue !== undefined);

/** The kit resends without the key after a nack, so the queues of a topology are left out. */
const toRefusingQueue = (broker: Broker): Map<Step, Step> =>
  leadingTo(
    broker.once(routes).steps,
    ({ queue }) =>
      queue !== undefined &&
      broker.lengthLimit(queue) !== undefined &&
      !broker.dropsOldest(queue) &&
      !broker.isCompiled(queue),
  );

export const dedupExchangeRemembersLost: Rule = {
  name: "dedup-exchange-remembers-lost",
  severity: "warning",
  description:
    "A dedup exchange remembers the key of a message that reached no queue, or that a full queue refused, and then drops the publisher's resend.",
  exchange: onDedupExchange((exchange, broker) => {
    const start = broker.once(routes).publish(exchange.vhost, exchange.name);
    const remembers = broker.pluginLacks("skipsUnbound") || broker.bindingsFrom(exchange).length > 0;
    if (remembers && !broker.once(toAnyQueue).has(start)) {
      broker.requireAll("exchanges", "queues", "bindings");
      return "reaches no queue and still remembers each key, so a message that is sent again after a queue is bound is dropped. Bind a queue before publishing.";
    }
    const full = broker.once(toRefusingQueue).get(start)?.queue;
    if (!full) return;
    return `feeds queue ${show(full.name)}, which refuses publishes when it is full. The exchange remembers their keys, so a resend is acknowledged and dropped. Resend without the key after a nack, or remove the bound.`;
  }),
};
