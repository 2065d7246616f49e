import { vhostOf } from "../../infra/change/change.ts";
import { type Depth, depths } from "../../infra/clients/depths.ts";
import { declaredObjects, type StackOutputs } from "../../infra/base/outputs.ts";
import { withChannel, withSession } from "./session.ts";

/** The counts of those of these queues that answer. Only a quorum queue's `unacked` can be some seconds old. */
export function countQueues(
  outputs: StackOutputs,
  names: string[],
): Promise<Map<string, Depth & { consumers: number }>> {
  return withSession(outputs.environment, vhostOf(declaredObjects(outputs)), async (session) => {
    const sampled = await depths(session.management, session.vhost);
    const counts = new Map<string, Depth & { consumers: number }>();
    for (const name of names.filter((each) => sampled.has(each))) {
      const answer = await withChannel(session, (channel) => channel.checkQueue(name)).catch(() => undefined);
      if (!answer) continue;
      const { ready = 0, unacked = 0, total = 0 } = sampled.get(name) ?? {};
      const now = answer.messageCount;
      counts.set(name, { ready: now, unacked, total: total - ready + now, consumers: answer.consumerCount });
    }
    return counts;
  });
}
