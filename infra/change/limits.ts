import { isDeepStrictEqual } from "node:util";
import type { Manifest } from "../../consumer-kit/core/manifest.ts";
import type { Broker } from "../../policies/broker.ts";
import type { BrokerObjects, Policy, Queue } from "../../topology/broker-objects.ts";
import type { LivePolicies } from "../base/manifest.ts";
import { liveSettings, livePolicies } from "../clients/live.ts";
import type { Management } from "../clients/management.ts";
import { type Change, vhostOf } from "./change.ts";

/** The policies that the vhost will have once Pulumi has made the change. */
export async function policiesAfter(management: Management, { declared, deployed }: Change): Promise<LivePolicies> {
  const live = await livePolicies(management, vhostOf(declared));
  // Pulumi skips a policy that is the same in the program and in the state, even if someone has edited it since.
  const missingFrom = (others: Policy[]) => (policy: Policy) =>
    !others.some((other) => isDeepStrictEqual(policy, other));
  const written = declared.policies.filter(missingFrom(deployed.policies));
  const replaced = [...written, ...deployed.policies.filter(missingFrom(declared.policies))];
  const kept = live.policies.filter(
    ({ vhost, name }) => !replaced.some((each) => each.vhost === vhost && each.name === name),
  );
  return { ...live, policies: [...kept, ...written] };
}

/** A sentence for each limit on the live broker that the services' manifests do not have. */
export async function unknownLimits(
  management: Management,
  declared: BrokerObjects,
  manifest: Manifest,
  liveQueues: Queue[],
): Promise<string[]> {
  const broker = await liveSettings(management, vhostOf(declared));
  const declaredArguments = new Map(declared.queues.map((queue) => [queue.name, queue.arguments]));
  return liveQueues.flatMap((queue) => {
    const known = Object.hasOwn(manifest.queues, queue.name) && manifest.queues[queue.name];
    if (!known) return [];
    // The manifests of older releases do not repeat these two arguments.
    const args = declaredArguments.get(queue.name) ?? {};
    const isNew = (key: string, told: unknown = args[`x-${key}`]): boolean => {
      const limit = Number(broker.setting(queue, key));
      return limit >= 0 && !(Number(told) >= 0 && Number(told) <= limit);
    };
    const keys = [
      !known.bounded && broker.lengthLimit(queue),
      known.retry && isNew("delivery-limit", known.deliveryLimit) && "delivery-limit",
      known.retry && isNew("consumer-timeout", known.consumerTimeoutMs) && "consumer-timeout",
    ];
    return keys.flatMap((key) => (key ? describe(broker, queue, key, known.dedupe) : []));
  });
}

function describe(broker: Broker, queue: Queue, key: string, dedupe: boolean): string {
  const policy = broker.policies(queue).findLast(({ definition }) => key in definition);
  const harm = dedupe && key.startsWith("max-") ? ", so a publisher can take a refused message for a duplicate" : "";
  return (
    `The queue ${JSON.stringify(queue.name)} has the limit ${key} ${JSON.stringify(broker.setting(queue, key))}` +
    `${policy ? ` from policy ${JSON.stringify(policy.name)}` : ""}. The services do not know of it${harm}. ` +
    'Remove the limit, or run "oncemq up" and restart them with the new "oncemq env".'
  );
}
