import type { Rule } from "../rule.ts";
import { unusedWaiver } from "../settings.ts";
import * as stack from "./stack.ts";
import { unchecked } from "./unchecked.ts";

export const rules: Rule[] = [
  stack.evenClusterSize,
  stack.tooFewSentinels,
  stack.redisEviction,
  stack.floatingImageTag,
  stack.defaultCredentials,
  unchecked,
  unusedWaiver,
];
