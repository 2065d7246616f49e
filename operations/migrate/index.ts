import { queueChanges, vhostOf } from "../../infra/change/change.ts";
import { holdingQueue, MIGRATION_PREVIEW, migrateCommand, migrationLock } from "../../infra/change/markers.ts";
import { drift } from "../../infra/change/drift.ts";
import { brokerVersion } from "../../infra/clients/cluster.ts";
import { liveObjects } from "../../infra/clients/live.ts";
import { declaredObjects } from "../../infra/base/outputs.ts";
import type { BrokerObjects } from "../../topology/broker-objects.ts";
import { compileFor } from "../../topology/compile.ts";
import { exclusively } from "../stack/lock.ts";
import { preview, up } from "../stack/lifecycle.ts";
import { managementOf } from "../support/clients.ts";
import { readyIn, type Session, withLocks, withSession } from "../support/session.ts";
import { programTopology } from "../stack/program.ts";
import type { Stack } from "../stack/stack.ts";
import { progress } from "../support/terminal.ts";
import { refresh, urnsOf } from "./state.ts";
import { type Migration, planMigration } from "./steps.ts";

export interface MigrateOptions {
  dryRun?: boolean;
  /** How long to wait without headway: for consumers, for room in the queue, or for another Pulumi command. */
  timeoutMs: number;
}

/** Makes these queues as the program declares them, and then brings the whole stack up to date. */
export async function migrate(stack: Stack, queues: string[], { dryRun, timeoutMs }: MigrateOptions): Promise<string> {
  const names = [...new Set(queues)];
  const [topology, outputs] = await Promise.all([programTopology(), stack.reach()]);
  const objects = compileFor(topology, await brokerVersion(managementOf(outputs.environment)));
  const deployed = declaredObjects(outputs);
  const vhost = vhostOf(deployed);
  if (vhostOf(objects) !== vhost) throw new Error(`The stack's vhost is "${vhost}", and a migration cannot rename it.`);

  const planAll = (session: Session): Promise<Migration[]> =>
    Promise.all(names.map((name) => planMigration(session, objects, name, timeoutMs)));
  const planned = await withSession(outputs.environment, vhost, planAll);
  const hasSteps = planned.some(({ steps }) => steps.length > 0);
  const check = async (): Promise<void> => {
    // What was begun must be finished, whatever else is wrong by now.
    if (!hasSteps || planned.some(({ resumed }) => resumed)) return;
    progress("Checking that the rules and the guard allow the update that follows");
    await preview(stack, { env: { [MIGRATION_PREVIEW]: "true" } });
  };
  if (dryRun) {
    await check();
    return [...planned.map(describe), describeUpdate(objects, deployed), "Nothing was changed."].join("\n\n");
  }

  return exclusively(stack, async () => {
    await check();
    const urns = await urnsOf(stack, vhost, names);
    const busy = `Another migration of ${names.join(" or ")} is running. Try again when it has ended.`;
    const left = await withSession(outputs.environment, vhost, (session) =>
      withLocks(session, names.map(migrationLock), busy, async () => {
        // From here on every update's guard sees the lock. One that has passed its guard holds the backend's lock.
        if (hasSteps) await refresh(stack, urns.root, timeoutMs);
        for (const migration of hasSteps ? await planAll(session) : []) await run(session, migration);
        progress("Recording the queues in the stack's state");
        await refresh(stack, [...urns.root, ...urns.queues], timeoutMs);
        return stillToMigrate(session, objects);
      }),
    );
    if (left.length > 0) {
      return `Done, but the stack cannot be updated before: ${migrateCommand(stack.name, left)}`;
    }
    await up(stack);
    return `${names.join(", ")}: as declared, and stack "${stack.name}" is up to date.`;
  });
}

async function run(session: Session, { queue, steps, warnings }: Migration): Promise<void> {
  for (const warning of warnings) console.error(`Warning: ${warning}`);
  for (const step of steps) {
    // Most steps go over HTTP, which would still work after the lock was lost with its connection.
    await readyIn(session, migrationLock(queue));
    progress(step.summary);
    await step.run();
  }
}

async function stillToMigrate({ management, vhost }: Session, objects: BrokerObjects): Promise<string[]> {
  const live = new Map((await liveObjects(management, vhost)).queues.map((queue) => [queue.name, queue]));
  const isBehind = (queue: BrokerObjects["queues"][number]): boolean =>
    live.has(holdingQueue(queue.name)) || queueChanges(queue, live.get(queue.name) ?? queue).length > 0;
  return objects.queues.filter((queue) => live.has(queue.name) && isBehind(queue)).map(({ name }) => name);
}

function describe({ queue, changes, resumed, warnings, steps }: Migration): string {
  if (steps.length === 0) return `Queue "${queue}" is as declared on the broker.`;
  return [
    resumed ? `The migration of queue "${queue}" was cut short, and would be finished.` : `Queue "${queue}":`,
    ...changes.map((change) => `  ${change}`),
    ...steps.map(({ summary }, index) => `  ${index + 1}. ${summary}`),
    ...warnings.map((warning) => `  Warning: ${warning}`),
  ].join("\n");
}

function describeUpdate(objects: BrokerObjects, deployed: BrokerObjects): string {
  const others = drift(objects, deployed).filter(({ state }) => state !== "different");
  return [
    'Then the state is refreshed, and "oncemq up" applies the rest of the program.',
    ...others.map(({ kind, name, state }) => `  It ${state === "missing" ? "adds" : "removes"} the ${kind} ${name}`),
  ].join("\n");
}
