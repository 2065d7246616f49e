import { type BrokerObjects, DEDUPLICATION } from "../../topology/broker-objects.ts";
import type { Change } from "./change.ts";
import { guard, type GuardOptions } from "./guard.ts";
import { assertClusterReady, hasDedupPlugin } from "../clients/cluster.ts";
import { type Management, ManagementError } from "../clients/management.ts";
import { retry } from "../base/wait.ts";

const WHOLE_TIMEOUT_MS = 300_000;

/** Looks at the live broker before anything is declared on it, and throws when the update must not go on. */
export async function preflight(
  management: Management,
  change: Change,
  { nodes, preview, ...options }: { nodes: number | undefined; preview: boolean } & GuardOptions,
): Promise<void> {
  // A quorum queue that is declared before the cluster is whole gets too few members, for good.
  if (nodes !== undefined && !preview) {
    await retry(() => assertClusterReady(management, nodes), {
      timeoutMs: WHOLE_TIMEOUT_MS,
      intervalMs: 500,
      hopeless: isRefusal,
    });
  }
  await assertPlugin(management, change.declared);
  await guard(management, change, options);
}

function isRefusal(error: unknown): boolean {
  return error instanceof ManagementError && error.status === 401;
}

async function assertPlugin(management: Management, { queues, exchanges }: BrokerObjects): Promise<void> {
  const needy =
    queues.find((queue) => queue.arguments[DEDUPLICATION]) ?? exchanges.find(({ type }) => type === DEDUPLICATION);
  if (!needy || (await hasDedupPlugin(management))) return;
  throw new Error(
    `The broker at ${management.endpoint} has no deduplication plugin, which "${needy.name}" needs. ` +
      "It would accept a dedup queue and let every duplicate in. Enable a plugin on every node, or remove `dedupe`.",
  );
}
