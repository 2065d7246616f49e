import type { Rule } from "../rule.ts";

/** Reported on behalf of the other rules, so it judges nothing itself. */
export const unchecked: Rule = {
  name: "unchecked",
  severity: "warning",
  description: "A value is unknown at preview, so the rules that read it have neither passed nor failed the object.",
};
