import { vhostOf } from "../../infra/change/change.ts";
import { countQueues, depths, messages } from "../../infra/clients/depths.ts";
import { declaredObjects, type StackOutputs } from "../../infra/base/outputs.ts";
import { managementOf } from "../support/clients.ts";
import type { Stack } from "./stack.ts";
import { withSession } from "../support/session.ts";

/** Describes the messages that a destroy would lose. */
export async function messagesAtStake(stack: Stack): Promise<string> {
  if (!(await stack.findOutputs())) return `Stack "${stack.name}" is not up.`;
  try {
    const counts = [...(await totals(await stack.reach(), stack.target !== "existing"))];
    const total = counts.reduce((sum, [, count]) => sum + (count ?? 0), 0);
    const held = counts.flatMap(([name, count]) => (count ? `${count} in ${name}` : []));
    const unknown = counts.flatMap(([name, count]) => (count === undefined ? name : []));
    return (
      `${messages(total)} would be lost${total > 0 ? `: ${held.join(", ")}` : ""}.` +
      (unknown.length > 0 ? ` So would any in ${unknown.join(", ")}, which cannot be counted.` : "")
    );
  } catch (error) {
    return `Every stored message would be lost. They cannot be counted: ${(error as Error).message}`;
  }
}

/** With `wholeBroker`, the destroy deletes the broker, so other people's queues in every vhost count too. */
async function totals(outputs: StackOutputs, wholeBroker: boolean): Promise<Map<string, number | undefined>> {
  const objects = declaredObjects(outputs);
  const management = managementOf(outputs.environment);
  const declared = objects.queues.map(({ name }) => name);
  const exact = await withSession(outputs.environment, vhostOf(objects), (session) => countQueues(session, declared));
  const vhosts = wholeBroker ? await management.get<{ name: string }[]>("vhosts?columns=name") : objects.vhosts;
  const result = new Map<string, number | undefined>();
  for (const { name: vhost } of vhosts) {
    // One vhost that is down must not hide the counts of the others.
    const queues = await depths(management, vhost).catch(() => undefined);
    if (!queues) result.set(`vhost ${vhost}`, undefined);
    for (const [name, depth] of queues ?? []) {
      if (vhost !== vhostOf(objects)) result.set(`${name} of vhost ${vhost}`, depth?.total);
      else if (wholeBroker || declared.includes(name)) result.set(name, (exact.get(name) ?? depth)?.total);
    }
  }
  return result;
}
