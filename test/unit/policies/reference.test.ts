import { expect, test } from "vitest";
import { check } from "../../../policies/index.ts";
import { ruleGroups } from "../../../policies/rules/index.ts";
import { cases } from "./cases.ts";
import { objects, queue } from "./objects.ts";

const INTRODUCTION = `# Rules

<!-- Generated from policies/rules. Rewrite it with: npx vitest run test/unit/policies/reference.test.ts --update -->

An **error** means that messages are lost, that deduplication silently does not work, or that the broker refuses or
breaks. Advice is a **warning**. Each rule is listed with the highest severity that it reports, and with one of its
findings. [Checking a topology](check.md) says where the rules run, and how to change a severity, waive a finding or add
a rule.`;

function example(name: string) {
  const waivers = [{ rule: "ttl-drops", name: "replies", reason: "Nobody waits for a late reply." }];
  const input = cases[name]?.[0]?.fires ?? { objects: objects([queue("orders")]) };
  const { message } = check(input, { waivers }).find(({ rule }) => rule === name)!;
  return message.replace(/(.)\1{20,}/, "$1$1$1…");
}

test("docs/rules.md lists the rules as they are", async () => {
  const sections = Object.entries(ruleGroups).flatMap(([heading, rules]) => [
    `## ${heading}`,
    ...rules.flatMap(({ name, severity, description }) => [
      `### ${name}`,
      `**${severity === "error" ? "Error" : "Warning"}.** ${description}`,
      `> ${example(name).replace(/[*_]/g, "\\$&")}`,
    ]),
  ]);
  await expect(`${[INTRODUCTION, ...sections].join("\n\n")}\n`).toMatchFileSnapshot("../../../docs/rules.md");
});
