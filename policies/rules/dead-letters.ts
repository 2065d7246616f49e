import type { Queue } from "../../topology/broker-objects.ts";
import type { Broker } from "../broker.ts";
import { show } from "../finding.ts";
import { cycles, leadingTo } from "../reachability.ts";
import { routes, type Step } from "../routes.ts";
import { errorIf, type Rule } from "../rule.ts";

export const deadLetterTargetExists: Rule = {
  name: "dead-letter-target-exists",
  severity: "error",
  description: "A dead-letter exchange is not declared. The broker accepts that, and drops the dead letters.",
  queue(queue, broker) {
    const target = broker.setting(queue, "dead-letter-exchange");
    if (typeof target !== "string" || broker.exchange(queue.vhost, target)) return;
    broker.requireAll("exchanges");
    return `dead-letters to the undeclared exchange ${show(target)}, so rejected and expired messages ${fate(queue, broker)}. Declare it, or correct the name.`;
  },
};

export function deadLettersAreConfirmed(queue: Queue, broker: Broker): boolean {
  return (
    broker.queueType(queue) === "quorum" &&
    broker.setting(queue, "dead-letter-strategy") === "at-least-once" &&
    broker.setting(queue, "overflow") === "reject-publish"
  );
}

function fate(queue: Queue, broker: Broker): string {
  return deadLettersAreConfirmed(queue, broker) ? "pile up out of any consumer's reach" : "vanish";
}

/** The default exchange reaches a queue when an unknown key happens to be its name. */
const mayBeStored = (broker: Broker): Map<Step, Step> =>
  leadingTo(broker.once(routes).steps, ({ queue, exchange, uncertain }) =>
    Boolean(queue ?? (uncertain && exchange?.name === "")),
  );

export const deadLetterRoutes: Rule = {
  name: "dead-letter-routes",
  severity: "error",
  description:
    "No binding takes a queue's dead letters to a queue, so they are dropped. A warning when that is so for only some of its routing keys.",
  queue(queue, broker) {
    const target = broker.setting(queue, "dead-letter-exchange");
    if (typeof target !== "string" || !broker.exchange(queue.vhost, target)) return;
    const ways = broker.once(routes).deadLetters(queue);
    const lost = ways.filter(({ start }) => !broker.once(mayBeStored).has(start));
    const all = lost.length === ways.length;
    const keys = lost.filter(({ exact }) => exact).map(({ key }) => show(key));
    if (!all && keys.length === 0) return;
    broker.requireAll("exchanges", "queues", "bindings", "policies");
    const withKeys = keys.length > 0 ? ` with the routing key ${keys.slice(0, 5).join(" or ")}` : "";
    const [exchange, fix] =
      target === ""
        ? ["the default exchange", "Set dead-letter-routing-key to the name of a queue."]
        : [`exchange ${show(target)}`, "Bind a queue to it, or correct dead-letter-routing-key."];
    return errorIf(
      all,
      `dead-letters to ${exchange}${withKeys}, which reaches no queue, so those messages ${fate(queue, broker)}. ${fix}`,
    );
  },
};

function loops(broker: Broker, ofQueues: (ttl: unknown) => boolean): Map<Queue, Queue[]> {
  return cycles(broker.once(routes).steps, ({ queue, uncertain }) =>
    queue ? ofQueues(broker.setting(queue, "message-ttl")) : !uncertain,
  );
}
const immediateLoops = (broker: Broker): Map<Queue, Queue[]> => loops(broker, (ttl) => ttl === undefined || ttl === 0);
const expiringLoops = (broker: Broker): Map<Queue, Queue[]> =>
  loops(broker, (ttl) => typeof ttl === "number" && ttl > 0);

function through(queue: Queue, loop: Queue[]): string {
  const other = loop.find((each) => each !== queue);
  return other ? `dead-letters back to itself through queue ${show(other.name)}` : "dead-letters to itself";
}

export const deadLetterLoop: Rule = {
  name: "dead-letter-loop",
  severity: "error",
  description:
    "Dead letters return to their queue. Without a delay, a rejected message spins. With a TTL on every queue of the loop, the broker drops an expired message when it comes round.",
  queue(queue, broker) {
    if (broker.once(routes).deadLetters(queue).length === 0) return;
    const immediate = broker.once(immediateLoops).get(queue);
    if (immediate) {
      return `${through(queue, immediate)} with no delay, so a rejected message spins, and one that overflows or expires is dropped. Put a queue with message-ttl in the loop, or dead-letter elsewhere.`;
    }
    const expiring = broker.once(expiringLoops).get(queue);
    if (!expiring) return;
    return `${through(queue, expiring)} with message-ttl all the way, so the broker drops a message that expires round the loop. Remove one TTL, or dead-letter elsewhere.`;
  },
};
