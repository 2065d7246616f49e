import { bind } from "../../infra/clients/bindings.ts";
import { CHANGE_A_GATE, queueChanges } from "../../infra/change/change.ts";
import { messages, readyNow, SAMPLE_AGE_MS } from "../../infra/clients/depths.ts";
import { backlogQueue, holdingQueue } from "../../infra/change/markers.ts";
import { findQueue, liveSettings } from "../../infra/clients/live.ts";
import { api, ManagementError } from "../../infra/clients/management.ts";
import type { Broker } from "../../policies/broker.ts";
import { type BrokerObjects, type Queue, SINGLE_ACTIVE_CONSUMER } from "../../topology/broker-objects.ts";
import { gateTarget, isGate } from "../../topology/gates.ts";
import { readyIn, type Session, withChannel } from "../support/session.ts";
import { forwardThenSwitch } from "./forward.ts";
import { Holding } from "./holding.ts";
import { type Move, moveAll, Stalled } from "./move.ts";
import { bindAgain, bindHolding, inbound, type Context } from "./rebind.ts";

export interface Step {
  summary: string;
  run(): Promise<unknown>;
}

export interface Migration {
  queue: string;
  /** How the live queue differs from the declared one. */
  changes: string[];
  /** Whether an earlier run was cut short. */
  resumed: boolean;
  warnings: string[];
  /** None when the broker is already as declared. */
  steps: Step[];
}

/** Longer than a publish takes from its routing to its queue. */
const IN_FLIGHT_MS = 2000;
const PRECONDITION_FAILED = 406;

/**
 * The steps that are left to make a queue as `objects` declares it. They are read off the broker, and each can be
 * taken twice, so there is no record to keep: running this again finishes whatever was begun.
 */
export async function planMigration(
  session: Session,
  objects: BrokerObjects,
  name: string,
  timeoutMs: number,
): Promise<Migration> {
  const target = objects.queues.find((queue) => queue.name === name);
  if (!target) {
    const known = objects.queues.map((queue) => queue.name).join(", ");
    throw new Error(`The topology has no queue ${JSON.stringify(name)}. It has: ${known || "none"}.`);
  }
  const holding = new Holding(session, holdingQueue(name));
  const { management, vhost } = session;
  const [live, held, heldBacklog] = await Promise.all(
    [name, holding.queue, backlogQueue(name)].map((each) => findQueue(management, vhost, each)),
  );
  const changes = live ? queueChanges(target, live) : [];
  const migration = { queue: name, changes, resumed: held !== undefined, warnings: [], steps: [] };
  const keepsOrder = heldBacklog !== undefined || target.arguments[SINGLE_ACTIVE_CONSUMER] === true;
  const backlog = keepsOrder ? new Holding(session, backlogQueue(name)) : undefined;
  const context = { session, objects, target, holding, backlog, timeoutMs };
  const declaring = { summary: `Declare "${name}" as the topology has it`, run: () => declare(context) };

  if (!live || changes.length === 0) {
    return held ? { ...migration, steps: [...(live ? [] : [declaring]), ...returning(context, target)] } : migration;
  }
  for (const queue of [live, target]) {
    if (isGate(queue)) throw new Error(`Queue "${name}" cannot be migrated, as it is a gate. ${CHANGE_A_GATE}`);
    if (typeOf(queue) !== "stream" && !queue.auto_delete) continue;
    throw new Error(
      `Queue "${name}" cannot be migrated, as a stream or an auto-delete queue cannot be emptied and filled again. ` +
        "Declare the new queue under another name.",
    );
  }
  const steps = [...(await emptying(context, live)), declaring, ...returning(context, target)];
  return { ...migration, warnings: warningsAbout(await liveSettings(management, vhost), live, context), steps };
}

const typeOf = (queue: Queue): unknown => queue.arguments["x-queue-type"] ?? "classic";

async function emptying(context: Context, live: Queue): Promise<Step[]> {
  const { session, target, holding, backlog, timeoutMs } = context;
  const { name } = target;
  const classic = typeOf(live) === "classic";
  const settleMs = classic ? IN_FLIGHT_MS : SAMPLE_AGE_MS;
  const [ready, bindings] = await Promise.all([readyIn(session, name), inbound(context, name)]);

  // Consumers get nothing while the traffic is held, so a step that cannot go on gives it back to the old queue.
  const orUndo = (run: Step["run"]) => (): Promise<unknown> =>
    run().catch(async (cause: unknown) => {
      if (!(cause instanceof Stalled)) throw cause;
      for (const step of returning(context, live)) await step.run();
      throw new Error(`${cause.message} The migration was undone, and "${name}" is as it was.`, { cause });
    });
  // On the connection that holds the lock, so that a run which has lost it deletes nothing.
  const remove = (): Promise<unknown> =>
    withChannel(session, (channel) => channel.deleteQueue(name, { ifEmpty: classic })).catch((cause: unknown) => {
      if ((cause as { code?: unknown }).code !== PRECONDITION_FAILED) throw cause;
      throw new Stalled(`"${name}" still gets messages, which must come through the default exchange.`, { cause });
    });
  // Consumers and a move would each take some of the backlog, so with order, the consumers get all of it.
  const unlessConsumed = async (): Promise<number> =>
    (await readyNow(session.connection, name)).consumers > 0 ? 0 : Infinity;
  const move = { from: name, through: (backlog ?? holding).in, room: backlog && unlessConsumed, settleMs, timeoutMs };
  return [
    { summary: "Try the new arguments on a scratch queue", run: () => tryArguments(context) },
    ...[holding, ...(backlog ? [backlog] : [])].map((each) => ({
      summary: `Declare the holding queue "${each.queue}"`,
      run: orUndo(() => each.create()),
    })),
    {
      summary: `Bind it as "${name}" is bound (${bindings.length} bindings), then unbind "${name}"`,
      run: () => bindHolding(context),
    },
    {
      summary: `Move what "${name}" holds (${messages(ready)} ready now), and wait for its consumers to finish`,
      run: orUndo(() => moveAll(session, move)),
    },
    { summary: `Delete the empty "${name}"`, run: orUndo(remove) },
  ];
}

function returning(context: Context, queue: Queue): Step[] {
  const { session, holding, backlog, timeoutMs } = context;
  const { name } = queue;
  const moveFrom = async (source: Holding, run: (move: Move) => Promise<unknown>): Promise<void> => {
    // The backlog queue is missing before it has been declared, and after it has been moved.
    if (!(await findQueue(session.management, session.vhost, source.queue))) return;
    await source.bindThrough(source.out, name);
    const limit = await safeLength(session, queue);
    const room = limit < Infinity ? async (): Promise<number> => limit - (await readyIn(session, name)) : undefined;
    await run({ from: source.queue, through: source.out, room, settleMs: SAMPLE_AGE_MS, timeoutMs }).catch(
      (cause: unknown) => {
        if (!(cause instanceof Stalled)) throw cause;
        throw new Error(`${cause.message} They are safe there. Once "${name}" has room, run this again.`, { cause });
      },
    );
  };
  const moveBack = (source: Holding): Promise<void> => moveFrom(source, (move) => moveAll(session, move));
  const rebind = (): Promise<void> => bindAgain(context, queue);
  const rebinding = backlog
    ? [
        { summary: `Move the backlog to "${name}"`, run: () => moveBack(backlog).then(() => backlog.remove()) },
        {
          summary: `Forward the newer messages until none waits, then bind "${name}" again and unbind the holding queue`,
          run: () => moveFrom(holding, (move) => forwardThenSwitch(session, move, rebind)),
        },
      ]
    : [{ summary: `Bind "${name}" again, then unbind the holding queue`, run: rebind }];
  return [
    ...rebinding,
    { summary: `Move the held messages to "${name}"`, run: () => moveBack(holding) },
    { summary: "Delete the empty holding queue", run: () => holding.remove() },
  ];
}

/** How many ready messages the queue takes before it refuses one or drops its oldest, by argument or by policy. */
async function safeLength({ management, vhost }: Session, queue: Queue): Promise<number> {
  const broker = await liveSettings(management, vhost);
  // No count says how many bytes fit, so such a queue gets one message whenever it has none waiting.
  if (broker.dropsOldest(queue) && broker.setting(queue, "max-length-bytes") !== undefined) return 1;
  return Math.max(1, Number(broker.setting(queue, "max-length") ?? Infinity));
}

/** The broker must not get to refuse them only when the old queue is gone. */
async function tryArguments({ session: { management, vhost }, target, holding }: Context): Promise<void> {
  const path = api`queues/${vhost}/${`${holding.queue}.trial`}`;
  await management.delete(path);
  await management.put(path, target).catch((cause: unknown) => {
    if (!(cause instanceof ManagementError)) throw cause;
    throw new Error(`The broker refuses the new arguments of "${target.name}". ${cause.message}`, { cause });
  });
  await management.delete(path);
}

/** A dead-letter exchange that is new comes first, or the queue's rejects would vanish until the `up`. */
async function declare({ session: { management, vhost }, objects, target }: Context): Promise<void> {
  const exchange = objects.exchanges.find(({ name }) => name === target.arguments["x-dead-letter-exchange"]);
  const create = async (collection: string, object: Queue): Promise<void> => {
    const path = api`${collection}/${vhost}/${object.name}`;
    if (!(await management.find(`${path}?disable_stats=true`))) await management.put(path, object);
  };
  if (exchange) {
    await create("exchanges", exchange);
    for (const binding of objects.bindings.filter(({ source }) => source === exchange.name)) {
      const queue = objects.queues.find(
        ({ name }) => binding.destination_type === "queue" && name === binding.destination,
      );
      if (!queue || queue === target) continue;
      await create("queues", queue);
      await bind(management, binding);
    }
  }
  await management.put(api`queues/${vhost}/${target.name}`, target);
}

function warningsAbout(broker: Broker, live: Queue, { objects, target }: Context): string[] {
  const getsLimit = !broker.lengthLimit(live) && broker.lengthLimit(target);
  const getsGate = broker.deduplicates(live) && objects.queues.some((queue) => gateTarget(queue) === target.name);
  if (!getsLimit && !getsGate) return [];
  return [
    `"${target.name}" gets a ${getsLimit ? "limit" : "gate"}. A running publisher that does not know of it can take a ` +
      'refusal for a duplicate, so restart the publishers with the new "oncemq env" ' +
      (getsLimit ? "before the queue can fill." : "when the migration has ended."),
  ];
}
