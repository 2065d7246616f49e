import { expect, test } from "vitest";
import { ruleGroups } from "../../../policies/rules/index.ts";

const INTRODUCTION = `# Rules

<!-- Generated from policies/rules. Rewrite it with: npx vitest run test/unit/policies/reference.test.ts --update -->

An **error** means that messages are lost, that deduplication silently does not work, or that the broker refuses or
breaks. A **warning** is advice. Each rule is listed with its highest severity, and each finding names its own remedy.
[Checking](check.md) says how to run the rules and how to waive a finding.`;

test("docs/rules.md lists the rules as they are", async () => {
  const sections = Object.entries(ruleGroups).flatMap(([heading, rules]) => [
    `## ${heading}`,
    rules.map(({ name, severity, description }) => `- \`${name}\` (${severity}): ${description}`).join("\n"),
  ]);
  await expect(`${[INTRODUCTION, ...sections].join("\n\n")}\n`).toMatchFileSnapshot("../../../docs/rules.md");
});
