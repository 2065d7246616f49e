import { readFileSync } from "node:fs";
import { execa } from "execa";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { packagePath } from "../../../infra/base/package.ts";

const promtool = (...args: string[]) =>
  execa("promtool", args, { cwd: packagePath("alerts"), all: true, reject: false });
const missing = (await promtool("--version")).failed;
if (missing) console.warn("Skipping the alert rules' unit tests: promtool is not on PATH.");

const read = (path: string) => readFileSync(packagePath(path), "utf8");
const alerts = new Set<string>(
  parse(read("alerts/rules.yml")).groups.flatMap((group: any) => group.rules.flatMap((rule: any) => rule.alert ?? [])),
);

describe.skipIf(missing)("with promtool on PATH", () => {
  test.each([
    ["the rules are valid", "check rules rules.yml"],
    ["each alert fires when it should, and only then", "test rules rules.test.yml"],
  ])("%s", async (_, command) => {
    const { exitCode, all } = await promtool(...command.split(" "));
    expect(exitCode, all).toBe(0);
  });
});

test.each([...alerts])("%s has a case that fires, one that does not, and an entry in the manual", (alert) => {
  const cases = parse(read("alerts/rules.test.yml"))
    .tests.flatMap((each: any) => each.alert_rule_test)
    .filter(({ alertname }: any) => alertname === alert);
  expect(new Set(cases.map((each: any) => "exp_alerts" in each))).toEqual(new Set([true, false]));
  expect(read("docs/alerts.md")).toContain(`\`${alert}\``);
});
