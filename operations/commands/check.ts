import { relative, sep } from "node:path";
import { check } from "../../policies/check.ts";
import { type Finding, formatFinding } from "../../policies/finding.ts";
import { brokerSchema, today } from "../../policies/input.ts";
import { rules } from "../../policies/rules/index.ts";
import { sarif } from "../../policies/sarif.ts";
import { parseOrExplain } from "../../topology/problems.ts";
import { reading } from "../inputs/input-error.ts";
import { readRuleSettings } from "../inputs/rule-settings.ts";
import { readSource } from "../inputs/read-source.ts";
import type { SourceOptions } from "../inputs/source.ts";

export interface CheckOptions extends SourceOptions {
  format: "text" | "json" | "sarif";
  /** The path of the rule settings. */
  rules?: string;
  plugin?: string;
  store?: string;
  nodes?: number;
}

/** The report of `oncemq check`, and whether it holds an error. */
export async function checkSource(
  location: string | undefined,
  options: CheckOptions,
): Promise<{ report: string; failed: boolean }> {
  const { brokerVersion: version, plugin, store, nodes } = options;
  const stated = Object.fromEntries(
    Object.entries({ version, plugin, store, nodes }).filter(([, value]) => value !== undefined),
  );
  const broker = await reading("The options", () => parseOrExplain(brokerSchema, stated, "broker"));
  const settings = options.rules === undefined ? {} : await readRuleSettings(options.rules);
  const { input, file, lines } = await readSource(location, options);
  const findings = await reading(options.rules ?? "The input", () =>
    check({ ...input, broker: { ...input.broker, ...broker }, today: today() }, settings),
  );

  const { queues, exchanges, bindings, policies } = input.objects;
  const counts = {
    queues: queues.length,
    exchanges: exchanges.length,
    bindings: bindings.length,
    policies: policies.length,
  };
  const formats = {
    text: () => [...findings.map(formatFinding), summary(counts, findings)].join("\n"),
    json: () => JSON.stringify({ counts, findings }, null, 2),
    sarif: () => {
      const standIn = location === "-" ? "standard-input" : "live-broker";
      const uri = file ? relative(process.cwd(), file).split(sep).map(encodeURIComponent).join("/") : standIn;
      const artifact = { uri, line: lines?.() ?? (() => undefined) };
      return JSON.stringify(sarif(findings, [...rules, ...(settings.custom ?? [])], artifact), null, 2);
    },
  };
  return { report: formats[options.format](), failed: findings.some(({ severity }) => severity === "error") };
}

function summary(counts: Record<string, number>, findings: Finding[]): string {
  const errors = findings.filter(({ severity }) => severity === "error").length;
  const list = (amounts: Record<string, number>): string =>
    Object.entries(amounts)
      .map(([plural, count]) => `${count} ${count === 1 ? plural.replace(/ies$/, "ys").slice(0, -1) : plural}`)
      .join(", ");
  return `Checked ${list(counts)}: ${list({ errors, warnings: findings.length - errors })}.`;
}
