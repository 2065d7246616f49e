import type { Rule } from "../rule.ts";
import { unusedWaiver } from "../settings.ts";
import * as args from "./arguments.ts";
import * as deadLetters from "./dead-letters.ts";
import * as declarations from "./declarations.ts";
import * as dedupExchanges from "./dedup-exchanges.ts";
import * as dedupPlacement from "./dedup-placement.ts";
import * as dedupQueues from "./dedup-queues.ts";
import * as dedupRoutes from "./dedup-routes.ts";
import * as drops from "./drops.ts";
import * as gates from "./gates.ts";
import { importDiffers, importRefused } from "./import.ts";
import * as order from "./order.ts";
import { appCanDelete } from "./permissions.ts";
import * as policies from "./policies.ts";
import * as refusals from "./refusals.ts";
import * as stack from "./stack.ts";
import { brokerVersion } from "./versions.ts";
import { unchecked } from "./unchecked.ts";

/** The built-in rules, under the headings of their reference. Their names are stored in users' settings. */
export const ruleGroups: Record<string, Rule[]> = {
  "Deduplication anywhere": [
    dedupPlacement.dedupPluginMissing,
    dedupPlacement.dedupArgumentMisplaced,
    dedupPlacement.dedupNameCollision,
    dedupPlacement.dedupNameTooLong,
  ],
  Gates: [
    gates.gatePlugin,
    gates.gateArguments,
    gates.gateTargetExists,
    gates.gateBypassed,
    gates.gateTooSmall,
    dedupRoutes.deadLetterThroughGate,
  ],
  "Dedup queues": [
    dedupQueues.dedupQueueType,
    dedupQueues.dedupValueBoolean,
    dedupQueues.dedupQueuePolicy,
    dedupQueues.dedupQueueTtl,
    dedupQueues.dedupQueueSharedPublish,
    dedupRoutes.duplicatesDeadLettered,
    dedupRoutes.deadLetterIntoDedupQueue,
  ],
  "Dedup exchanges": [
    dedupExchanges.dedupCacheSettings,
    dedupExchanges.dedupCacheNoTtl,
    dedupExchanges.dedupCacheTooSmall,
    dedupExchanges.dedupCacheDisk,
    dedupExchanges.dedupExchangePolicy,
    dedupExchanges.dedupExchangeRoutingKey,
    dedupExchanges.dedupExchangeKhepri,
    dedupRoutes.dedupExchangeRemembersLost,
    dedupRoutes.duplicatesToAlternate,
    dedupRoutes.deadLetterThroughDedupExchange,
  ],
  "Arguments and declarations": [
    args.unknownArgument,
    args.argumentValue,
    args.queueTypeRefuses,
    args.ineffectiveSetting,
    args.removedFeature,
    declarations.exchangeType,
    refusals.exchangeTypeRefuses,
    declarations.reservedName,
    declarations.bindingTargetExists,
    declarations.alternateExchangeExists,
    appCanDelete,
  ],
  "Dead letters and drops": [
    deadLetters.deadLetterTargetExists,
    deadLetters.deadLetterRoutes,
    deadLetters.deadLetterLoop,
    drops.ttlDrops,
    drops.overflowDrops,
    drops.deliveryLimitDrops,
    drops.transientObject,
  ],
  Order: [order.orderNotKept, order.retriesOutlastTimeout],
  "RabbitMQ policies": [
    policies.policyDefinition,
    refusals.operatorPolicyDefinition,
    refusals.policyPatternInvalid,
    policies.policyPattern,
    policies.policySkipped,
    policies.policyPriorityTie,
  ],
  "Definitions files": [importRefused, importDiffers],
  "The stack": [
    brokerVersion,
    stack.evenClusterSize,
    stack.tooFewSentinels,
    stack.redisEviction,
    stack.floatingImageTag,
    stack.defaultCredentials,
  ],
  "The check itself": [unchecked, unusedWaiver],
};

export const rules: Rule[] = Object.values(ruleGroups).flat();
