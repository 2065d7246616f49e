export type { Broker } from "./broker.ts";
export { check } from "./check.ts";
export { type Finding, formatFinding, type Severity } from "./finding.ts";
export {
  type BrokerDescription,
  type CheckInput,
  type ReportedProblem,
  type StackDescription,
  topologyInput,
} from "./input.ts";
export { crossGuardPolicies } from "./pack/policies.ts";
export type { Rule } from "./rule.ts";
export { type RuleSettings, type Settings, settingsSchema } from "./settings.ts";
