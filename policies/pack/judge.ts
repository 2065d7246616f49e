import type { BrokerObjects } from "../../topology/broker-objects.ts";
import { check } from "../check.ts";
import { type Finding, subjectKey } from "../finding.ts";
import type { BrokerDescription } from "../input.ts";
import { unchecked } from "../rules/unchecked.ts";
import { type Settings, unusedWaiver } from "../settings.ts";
import type { Declaration } from "./resources.ts";

/** The resources that one set of settings governs: a Topology component's children, or all the others. */
export interface Scope {
  broker?: BrokerDescription;
  settings: Settings;
}

export interface Declared extends Declaration {
  urn: string;
}

export interface Violation {
  finding: Finding;
  /** Undefined for an unused waiver. */
  urn?: string;
}

const SECTIONS: (keyof BrokerObjects)[] = ["vhosts", "exchanges", "queues", "bindings", "policies"];

/** The errors that one resource has whatever else the program declares. */
export function judgeAlone(declared: Declared, scope: Scope): Violation[] {
  return judge([declared], [declared], scope, SECTIONS).filter(
    ({ finding, urn }) => urn && finding.severity === "error" && finding.rule !== unchecked.name,
  );
}

/** Judges `own` among everything that is declared on the same broker. */
export function judge(
  own: Declared[],
  all: Declared[],
  { broker, settings }: Scope,
  incomplete = all.flatMap(({ unreadable }) => unreadable?.section ?? []),
): Violation[] {
  const objects = Object.fromEntries(
    SECTIONS.map((section) => [section, all.flatMap((each): object[] => each.objects?.[section] ?? [])]),
  );
  const stack = { credentials: own.flatMap(({ credentials }) => credentials ?? []) };
  const owners = new Map(own.map((each) => [subjectKey(each.subject), each]));
  const unreadable = own.flatMap(({ subject, unreadable }) => (unreadable ? { subject, ...unreadable } : []));

  const input = { objects, broker, stack, declaring: true, incomplete: [...new Set(incomplete)], unreadable };
  return check(input, settings).flatMap((finding): Violation[] => {
    if (finding.rule === unusedWaiver.name) return [{ finding }];
    const owner = owners.get(subjectKey(finding));
    return owner ? [{ finding: withHint(finding, owner), urn: owner.urn }] : [];
  });
}

function withHint(finding: Finding, { sendsStrings }: Declared): Finding {
  if (!sendsStrings || !["argument-value", "dedup-value-boolean"].includes(finding.rule)) return finding;
  return {
    ...finding,
    message: `${finding.message} The provider's \`arguments\` sends only strings; \`argumentsJson\` keeps types.`,
  };
}
