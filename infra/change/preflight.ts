import { PLUGINS } from "../../policies/plugins.ts";
import { type BrokerObjects, DEDUPLICATION } from "../../topology/broker-objects.ts";
import { gateTarget, isGate } from "../../topology/gates.ts";
import type { Change } from "./change.ts";
import { guard, type GuardOptions } from "./guard.ts";
import { assertClusterReady, describeNodes, hasDedupPlugin } from "../clients/cluster.ts";
import { isUnauthorized, type Management } from "../clients/management.ts";
import { retry } from "../base/wait.ts";

const CLUSTER_TIMEOUT_MS = 300_000;

/** Checks the live broker before anything is declared on it, and throws if the update must stop. */
export async function preflight(
  management: Management,
  change: Change,
  { nodes, preview, ...options }: { nodes: number | undefined; preview: boolean } & GuardOptions,
): Promise<void> {
  // A quorum queue that is declared before every node has joined keeps too few members permanently.
  if (nodes !== undefined && !preview) {
    await retry(() => assertClusterReady(management, nodes), {
      timeoutMs: CLUSTER_TIMEOUT_MS,
      intervalMs: 500,
      isFatal: isUnauthorized,
    });
  }
  await assertPlugin(management, change.declared);
  await assertGates(management, change.declared);
  await guard(management, change, options);
}

async function assertPlugin(management: Management, { queues, exchanges }: BrokerObjects): Promise<void> {
  const dedupObject =
    queues.find((queue) => queue.arguments[DEDUPLICATION]) ?? exchanges.find(({ type }) => type === DEDUPLICATION);
  if (!dedupObject || (await hasDedupPlugin(management))) return;
  throw new Error(
    `The broker at ${management.endpoint} has no deduplication plugin, which "${dedupObject.name}" needs. ` +
      "It would accept a dedup queue and let every duplicate in. Enable a plugin on every node, or remove `dedupe`.",
  );
}

/** The rules say the same, but only of a broker that was described to them, and they can be waived. */
async function assertGates(management: Management, { queues }: BrokerObjects): Promise<void> {
  const gate = queues.find(isGate);
  if (!gate) return;
  const { plugin } = await describeNodes(management);
  const isWeaker = plugin !== undefined && plugin !== "none" && !PLUGINS[plugin].gates;
  if (!isWeaker && (await hasDedupPlugin(management))) return;
  throw new Error(
    `The broker at ${management.endpoint} does not run the bundled plugin, which the quorum queue ` +
      `${JSON.stringify(gateTarget(gate))} needs to deduplicate. Set \`plugin: bundled\` under oncemq:rabbitmq (on an ` +
      "existing broker, install that plugin), or remove the queue's `dedupe`.",
  );
}
