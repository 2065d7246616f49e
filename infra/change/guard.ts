import { setTimeout as sleep } from "node:timers/promises";
import type { Binding, Queue } from "../../topology/broker-objects.ts";
import { gateTarget, isGate } from "../../topology/gates.ts";
import { parkedQueue, routingExchange } from "../../topology/names.ts";
import { bindingName } from "./drift.ts";
import { type LiveObjects, liveObjects } from "../clients/live.ts";
import type { Management } from "../clients/management.ts";
import { canFlush, type Change, CHANGE_A_GATE, exchangeChanges, leaving, queueChanges, vhostOf } from "./change.ts";
import { depths, messages, SAMPLE_AGE_MS } from "../clients/depths.ts";
import { migrateCommand, migrationsUnderWay } from "./markers.ts";

export interface GuardOptions {
  /** For the commands that a refusal suggests. */
  stack: string;
  /** Whether a vhost that leaves the topology stays on the broker. */
  keepVhost?: boolean;
  /** Passes the changes that a migration makes, to learn whether anything else would stop the update after it. */
  beforeMigration?: boolean;
}

/** Throws when an update would lose messages or bindings, or would overlap a migration. It only reads. */
export async function guard(management: Management, change: Change, options: GuardOptions): Promise<void> {
  const live = await liveObjects(management, vhostOf(change.declared));
  const own = [...change.declared.queues, ...change.deployed.queues];
  const underWay = migrationsUnderWay(options.stack, own, live.queues);
  // Halfway through a migration, everything else that could be said would mislead.
  const problems =
    underWay.length > 0
      ? underWay
      : [
          ...(await leavingVhosts(management, change, options)),
          ...(options.beforeMigration ? [] : changedQueues(change, live, options)),
          ...changedExchanges(change, live),
          ...foreignBindings(change, live),
          ...orphanedGates(change, live),
          ...(await leavingMessages(management, change, live)),
        ];
  if (problems.length === 0) return;
  const list = problems.map((problem) => `- ${problem}`).join("\n");
  throw new Error(`The update is refused, and no broker object was changed.\n${list}`);
}

const quoted = (name: string): string => JSON.stringify(name);

function byName<T extends Queue>(objects: T[], vhost: string): Map<string, T> {
  return new Map(objects.filter((each) => each.vhost === vhost).map((each) => [each.name, each]));
}

function touches({ source, destination, destination_type: type }: Binding, kind: string, name: string): boolean {
  return (type === kind && destination === name) || (kind === "exchange" && source === name);
}

async function leavingVhosts(management: Management, change: Change, { keepVhost }: GuardOptions): Promise<string[]> {
  const { declared, deployed } = change;
  const problems = [];
  for (const { name: vhost } of deployed.vhosts.filter(({ name }) => name !== vhostOf(declared))) {
    const live = await liveObjects(management, vhost);
    const [ownQueues, ownExchanges] = [byName(deployed.queues, vhost), byName(deployed.exchanges, vhost)];
    const queues = live.queues.filter(({ name }) => !keepVhost || ownQueues.has(name));
    const bindings = live.bindings.filter(
      (binding) =>
        !keepVhost ||
        ownExchanges.has(binding.source) ||
        (binding.destination_type === "queue" ? ownQueues : ownExchanges).has(binding.destination),
    );
    if (queues.length + bindings.length === 0) continue;
    problems.push(
      `Renaming the vhost ${quoted(vhost)} to ${quoted(vhostOf(declared))} would delete its ${queues.length} queues, ` +
        `with their messages, and ${bindings.length} bindings. Put the name back. To move, declare the new vhost in ` +
        "a second stack, move the publishers and then the consumers, and destroy this stack once it is empty.",
    );
  }
  return problems;
}

function changedQueues({ declared, deployed }: Change, live: LiveObjects, { stack }: GuardOptions): string[] {
  const [found, recorded] = [byName(live.queues, vhostOf(declared)), byName(deployed.queues, vhostOf(declared))];
  return declared.queues.flatMap((queue) => {
    const [onBroker, inState] = [found.get(queue.name), recorded.get(queue.name)];
    if (!onBroker) return [];
    const [subject, migrate] = [`Queue ${quoted(queue.name)}`, migrateCommand(stack, [queue.name])];
    const changes = queueChanges(queue, onBroker).join("; ");
    if (!inState) {
      if (!changes) return [];
      return (
        `${subject} is already on the broker, and differs: ${changes}. Declaring it again would change nothing. ` +
        `Adopt it as it is ("oncemq import" writes that topology), then edit it and run: ${migrate}`
      );
    }
    if (changes && isGate(onBroker))
      return `${subject} would be deleted with its bindings, as ${changes}. ${CHANGE_A_GATE}`;
    if (changes) return `${subject} would be deleted with its messages and bindings, as ${changes}. Run: ${migrate}`;
    if (queueChanges(queue, inState).length === 0) return [];
    return `${subject} is as declared, but the stack's state is behind, so Pulumi would replace it. Run: ${migrate}`;
  });
}

function changedExchanges({ declared, deployed }: Change, live: LiveObjects): string[] {
  const [found, recorded] = [byName(live.exchanges, vhostOf(declared)), byName(deployed.exchanges, vhostOf(declared))];
  return declared.exchanges.flatMap((exchange) => {
    const [onBroker, inState] = [found.get(exchange.name), recorded.get(exchange.name)];
    if (!onBroker) return [];
    const subject = `Exchange ${quoted(exchange.name)}`;
    const changes = exchangeChanges(exchange, onBroker).join("; ");
    if (!inState) {
      if (!changes) return [];
      return `${subject} is already on the broker, and differs: ${changes}. Declare it as it is, or use another name.`;
    }
    const bindings = live.bindings.filter((binding) => touches(binding, "exchange", exchange.name));
    if (bindings.length === 0) return [];
    const router = routingExchange(exchange.name);
    if (changes && recorded.has(router) && !declared.exchanges.some(({ name }) => name === router)) {
      return (
        `${subject} would be deleted with its ${bindings.length} bindings, as removing \`dedupe\` changes its type on ` +
        "the broker. Set `keepRouter: true` in its place, which stops the deduplication and replaces nothing."
      );
    }
    if (changes) {
      return (
        `${subject} would be deleted with its ${bindings.length} bindings, as ${changes}. Put it back, and add the ` +
        "new one under another name. Bind the queues to both, move the publishers, and then remove the old one."
      );
    }
    if (exchangeChanges(exchange, inState).length === 0) return [];
    return `${subject} is as declared, but the stack's state is behind, so Pulumi would replace it. Run "pulumi refresh".`;
  });
}

/** Deleting an object deletes every binding at it, also those that this stack did not make. */
function foreignBindings(change: Change, live: LiveObjects): string[] {
  const own = new Set(change.deployed.bindings.map(bindingName));
  const foreign = live.bindings.filter((binding) => !own.has(bindingName(binding)));
  const { queues, exchanges } = leaving(change);
  return Object.entries({ queue: queues, exchange: exchanges }).flatMap(([kind, objects]) =>
    objects.flatMap(({ name }) =>
      foreign
        .filter((binding) => touches(binding, kind, name))
        .map(
          (binding) =>
            `Removing ${kind} ${quoted(name)} would delete the binding ${bindingName(binding)}, which this stack ` +
            `did not make. Have its owner remove it, or keep the ${kind}.`,
        ),
    ),
  );
}

/** A gate that outlasts its target nacks every publish. */
function orphanedGates(change: Change, live: LiveObjects): string[] {
  const gone = new Set(leaving(change).queues.map(({ name }) => name));
  return live.queues.flatMap((gate) => {
    const target = gateTarget(gate);
    if (target === undefined || !gone.has(target) || gone.has(gate.name)) return [];
    return (
      `Removing queue ${quoted(target)} would leave the gate ${quoted(gate.name)} without a target, and it would ` +
      "refuse every publish. Remove the gate first, or keep the queue."
    );
  });
}

async function leavingMessages(management: Management, change: Change, live: LiveObjects): Promise<string[]> {
  const vhost = vhostOf(change.declared);
  const found = byName(live.queues, vhost);
  const all = leaving(change).queues;
  const queues = all
    .filter((queue) => !isGate(queue) && !canFlush(queue, change))
    .flatMap(({ name }) => found.get(name) ?? []);
  if (queues.length === 0) return [];
  if (queues.some((queue) => queue.arguments["x-queue-type"] === "quorum")) await sleep(SAMPLE_AGE_MS);
  const counts = await depths(management, vhost);
  return queues.flatMap(({ name }) => {
    const depth = counts.get(name);
    if (!depth) {
      return (
        `Queue ${quoted(name)} would be deleted, and its messages cannot be counted: it is down, or a stream. ` +
        "Bring it back, or delete it by hand if its messages may go."
      );
    }
    if (depth.total === 0) return [];
    const owner = all.find((each) => parkedQueue(each.name) === name);
    const remedy = owner
      ? `Put ${quoted(owner.name)} back, and empty it with "oncemq parked replay" or "oncemq parked purge".`
      : "Put it back without its `bind`, let its consumers empty it, and then remove it. To rename a queue, add " +
        "the new one in that first step.";
    return `Queue ${quoted(name)} would be deleted with ${messages(depth.total)}. ${remedy}`;
  });
}
