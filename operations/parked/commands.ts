import { vhostOf } from "../../infra/change/change.ts";
import { messages } from "../../infra/clients/depths.ts";
import { declaredObjects, type StackOutputs } from "../../infra/base/outputs.ts";
import { withSession } from "../support/session.ts";
import type { Entry, Filter } from "./entry.ts";
import { Parked, parkingQueues } from "./index.ts";
import { details, detailsText, entryTable } from "./print.ts";

type Format = "text" | "json";

function withParked<T>(outputs: StackOutputs, queue: string, work: (parked: Parked) => Promise<T>): Promise<T> {
  const objects = declaredObjects(outputs);
  return withSession(outputs.environment, vhostOf(objects), (session) => work(new Parked(session, objects, queue)));
}

export async function list(
  outputs: StackOutputs,
  queue: string | undefined,
  filter: Filter,
  format: Format,
): Promise<string> {
  const objects = declaredObjects(outputs);
  const entries: (Entry & { queue: string })[] = [];
  await withSession(outputs.environment, vhostOf(objects), async (session) => {
    for (const name of queue === undefined ? parkingQueues(objects) : [queue]) {
      const parked = new Parked(session, objects, name);
      await parked.look(filter, ({ entry }) => entries.push({ queue: parked.queue, ...entry }));
    }
  });
  return format === "json" ? JSON.stringify(entries, null, 2) : entryTable(entries);
}

export async function show(outputs: StackOutputs, queue: string, filter: Filter, format: Format): Promise<string> {
  const shown: unknown[] = [];
  const render = format === "json" ? details : detailsText;
  await withParked(outputs, queue, (parked) => parked.look(filter, (found) => shown.push(render(found))));
  if (shown.length === 0) throw new Error(`No parked message of "${queue}" matches.`);
  return format === "json" ? JSON.stringify(shown, null, 2) : shown.join("\n");
}

export async function replay(outputs: StackOutputs, queue: string, filter: Filter): Promise<string> {
  const { replayed, duplicates } = await withParked(outputs, queue, (parked) => parked.replay(filter));
  const note = ` Left ${messages(duplicates)} that the queue refused as duplicates; "--reason duplicate" selects them.`;
  return `Replayed ${messages(replayed)}.${duplicates > 0 ? note : ""}`;
}

/** `confirm` throws to call it off. No more messages go than it was told of. */
export function purge(
  outputs: StackOutputs,
  queue: string,
  filter: Filter,
  confirm?: (question: string) => Promise<void>,
): Promise<string> {
  return withParked(outputs, queue, async (parked) => {
    const limit = confirm ? await parked.look(filter) : filter.limit;
    if (limit) await confirm?.(`Delete ${messages(limit)} parked from "${parked.queue}" for good?`);
    return `Deleted ${messages(await parked.purge({ ...filter, limit }))}.`;
  });
}
