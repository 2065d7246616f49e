import { z } from "zod";
import { groupBy } from "./collections.ts";
import { type Finding, KINDS, label, show, subjectKey } from "./finding.ts";
import type { Rule } from "./rule.ts";

const waiverSchema = z.strictObject({
  rule: z.string(),
  /** The object, as a finding names it. `kind` and `vhost` are needed where the name alone fits several. */
  name: z.string(),
  kind: z.enum(KINDS).optional(),
  vhost: z.string().optional(),
  /** Keeps the waiver to one of several bindings between the same two ends. */
  routingKey: z.string().optional(),
  reason: z.string().trim().min(1, "Must say why the finding is acceptable"),
});

export const settingsSchema = z.strictObject({
  severity: z.record(z.string(), z.enum(["error", "warning", "off"])).default({}),
  waivers: z.array(waiverSchema).default([]),
});

/** A module of rules is often JavaScript, and a finding of any other severity would go unreported. */
export const withCustomRules = settingsSchema.extend({
  custom: z
    .array(z.object({ name: z.string().min(1), severity: z.enum(["error", "warning"]), description: z.string() }))
    .optional(),
});

type Waiver = z.output<typeof waiverSchema>;

/** The part of the settings that is plain data. */
export type RuleSettings = z.input<typeof settingsSchema>;

export interface Settings extends RuleSettings {
  /** A team's own rules, which run after the built-in ones. */
  custom?: Rule[];
}

export const unusedWaiver: Rule = {
  name: "unused-waiver",
  severity: "warning",
  description: "A waiver matches no finding, or findings on several objects, so it waives nothing.",
};

/** Takes the waived findings out, and adds one for each waiver that waives nothing. */
export function applyWaivers(findings: Finding[], waivers: Waiver[]): Finding[] {
  if (waivers.length === 0) return findings;
  const byRuleAndName = groupBy(findings, ({ rule, name }) => show([rule, name]));

  const waived = new Set<Finding>();
  const unused: Finding[] = [];
  for (const { rule, name, kind, vhost, routingKey } of waivers) {
    const matches = (byRuleAndName.get(show([rule, name])) ?? []).filter(
      (finding) =>
        finding.kind === (kind ?? finding.kind) &&
        finding.vhost === (vhost ?? finding.vhost) &&
        finding.routingKey === (routingKey ?? finding.routingKey),
    );
    const objects = new Set(matches.map((finding) => subjectKey({ ...finding, routingKey: undefined }))).size;
    if (objects === 1) {
      for (const finding of matches) waived.add(finding);
      continue;
    }
    const subject = { kind: kind ?? "stack", vhost: vhost ?? "", name };
    const cause =
      objects === 0
        ? "matches no finding. Remove it, or correct its names."
        : `fits ${objects} objects, so it waives none. Add its kind and vhost.`;
    const message = `${kind ? label(subject) : show(name)} has a waiver of ${rule} that ${cause}`;
    unused.push({ rule: unusedWaiver.name, severity: unusedWaiver.severity, ...subject, message });
  }
  return [...findings.filter((finding) => !waived.has(finding)), ...unused];
}
