import { parseOrExplain } from "../topology/problems.ts";
import { Broker } from "./broker.ts";
import { bindingSubject, type Finding, label, show, type Subject } from "./finding.ts";
import type { CheckInput } from "./input.ts";
import type { Problem, Rule, Verdict } from "./rule.ts";
import { rules as builtIn } from "./rules/index.ts";
import { unchecked } from "./rules/unchecked.ts";
import { applyWaivers, type Settings, withCustomRules } from "./settings.ts";
import { suggest } from "./suggest.ts";
import { UnknownValue } from "./unknown.ts";

/** Runs every rule. Errors come first. Throws only when the settings are invalid. */
export function check(input: CheckInput, settings: Settings = {}): Finding[] {
  const { severity, waivers } = parseOrExplain(withCustomRules, settings, "rule settings");
  const all = [...builtIn, ...(settings.custom ?? [])];
  checkRuleNames(all, [...Object.keys(severity), ...waivers.map(({ rule }) => rule)]);
  const rules = all.filter(({ name }) => severity[name] !== "off");

  const broker = new Broker(input);
  const found = judgeStack(rules, input, broker);
  const judgeAll = <T>(
    method: Exclude<Subject["kind"], "stack"> | "operatorPolicy",
    objects: T[],
    subject: (object: T) => Subject,
    verdict: (rule: Rule, object: T) => Verdict,
  ): void => {
    const relevant = rules.filter((rule) => rule[method]);
    for (const object of objects) found.push(...judge(relevant, subject(object), (rule) => verdict(rule, object)));
  };
  const { exchanges, queues, bindings, policies } = broker.objects;
  const own = ({ name }: { name: string }): string => name;
  const named =
    (kind: Subject["kind"]) =>
    ({ vhost, name }: { vhost: string; name: string }): Subject => ({ kind, vhost, name });
  for (const { rule, severity, subject, message } of input.reported ?? []) {
    found.push({ rule, severity, ...subject, message: `${label(subject)} ${message}` });
  }
  judgeAll("exchange", exchanges, named("exchange"), (rule, exchange) => rule.exchange?.(exchange, broker));
  judgeAll("queue", queues, named("queue"), (rule, queue) => rule.queue?.(queue, broker));
  judgeAll("binding", bindings, bindingSubject, (rule, binding) => rule.binding?.(binding, broker));
  judgeAll("policy", policies, named("policy"), (rule, policy) => rule.policy?.(policy, broker));
  judgeAll("operatorPolicy", input.operatorPolicies ?? [], named("policy"), (rule, policy) =>
    rule.operatorPolicy?.(policy, broker),
  );
  for (const { subject, message } of input.unreadable ?? []) found.push(toFinding(unchecked, subject, message));

  // One stack's settings serve several checks. A waiver is unused only where its rule had something to look at.
  const hasObjects = [broker.objects.vhosts, exchanges, queues, bindings, policies].some(({ length }) => length > 0);
  const ran = new Set(rules.filter((rule) => (rule.stack ? input.stack : hasObjects)).map(own));
  const flagged = new Set(found.map(({ rule }) => rule));
  const findings = applyWaivers(
    found,
    waivers.filter(({ rule }) => ran.has(rule) || flagged.has(rule)),
  ).flatMap((finding) => {
    const level = severity[finding.rule] ?? finding.severity;
    return level === "off" ? [] : [{ ...finding, severity: level }];
  });
  return ["error", "warning"].flatMap((level) => findings.filter((finding) => finding.severity === level));
}

function judge(rules: Rule[], subject: Subject, verdict: (rule: Rule) => Verdict): Finding[] {
  const findings: Finding[] = [];
  const unknown: { rule: string; value: string }[] = [];
  for (const rule of rules) {
    try {
      const result = verdict(rule);
      if (!result) continue;
      const problems = typeof result === "string" || "message" in result ? [result] : result;
      for (const problem of problems) findings.push(toFinding(rule, subject, problem));
    } catch (error) {
      if (error instanceof UnknownValue) unknown.push({ rule: rule.name, value: error.message });
      else findings.push(crash(rule, subject, error));
    }
  }
  if (unknown.length > 0) {
    const list = (key: "rule" | "value"): string => [...new Set(unknown.map((each) => each[key]))].join(", ");
    const message = `was not checked by ${list("rule")}, because a preview cannot tell ${list("value")}. Pass plain values, or check the broker afterwards.`;
    findings.push(toFinding(unchecked, subject, message));
  }
  return findings;
}

function judgeStack(rules: Rule[], { stack = {} }: CheckInput, broker: Broker): Finding[] {
  return rules.flatMap((rule) => {
    const subject = (name: string): Subject => ({ kind: "stack", vhost: "", name });
    try {
      return [...(rule.stack?.(stack, broker) ?? [])].map(({ name, message }) =>
        toFinding(rule, subject(name), message),
      );
    } catch (error) {
      return [crash(rule, subject("The stack"), error)];
    }
  });
}

function toFinding(rule: Rule, subject: Subject, problem: Problem): Finding {
  const { message, severity } = typeof problem === "string" ? { message: problem, severity: rule.severity } : problem;
  return { rule: rule.name, severity, ...subject, message: `${label(subject)} ${message}` };
}

function crash(rule: Rule, subject: Subject, error: unknown): Finding {
  const message = `could not be checked, because the rule threw ${String(error)}. Fix the rule.`;
  return toFinding(rule, subject, { message, severity: "error" });
}

function checkRuleNames(rules: Rule[], mentioned: string[]): void {
  const names = rules.map(({ name }) => name);
  const repeated = names.find((name, i) => names.indexOf(name) !== i);
  if (repeated) throw new Error(`Invalid rule settings: two rules are named ${show(repeated)}. Rename yours.`);
  const missing = mentioned.find((name) => !names.includes(name));
  if (missing === undefined) return;
  const meant = suggest(missing, names);
  throw new Error(
    `Invalid rule settings: no rule is named ${show(missing)}.${meant ? ` Did you mean ${show(meant)}?` : ""}`,
  );
}
