import { expect, test } from "vitest";
import { shortReport, StepLog, withoutSteps } from "../../../../operations/stack/engine-output.ts";

function follow(...lines: string[]) {
  const steps = new StepLog();
  for (const line of lines) steps.add(line);
  return steps;
}
const many = (count: number, line: (index: number) => string) => Array.from({ length: count }, (_, i) => line(i));

test("the status names the steps that are still running", () => {
  const steps = follow(
    " +  pulumi:pulumi:Stack oncemq-local creating (0s) ",
    " +  pulumi-nodejs:dynamic/oncemq:Servers redis creating (0s) ",
    " +  pulumi-nodejs:dynamic/oncemq:Servers mysql creating (0s) ",
    " ~  rabbitmq:index:Queue topology/shop/a refreshing (0s) ",
    "    rabbitmq:index:Queue topology/shop/a refresh (0.1s) ",
    "@ updating....",
    " +  pulumi-nodejs:dynamic/oncemq:Servers redis created (2s) ",
  );
  expect(steps.status()).toBe("1 changed, creating Servers mysql");
});

test("a few changes are named, also beside many that are only counted", () => {
  const steps = follow(
    ...many(500, (i) => ` +  rabbitmq:index:${i % 5 ? "Binding" : "Queue"} topology/shop/${i} created (0.07s) `),
    " -- rabbitmq:index:Exchange topology/my shop/orders deleted original (0.1s) ",
    " +- rabbitmq:index:Exchange topology/my shop/orders replaced (0.00s) [diff: ~settings]",
    " ++ rabbitmq:index:Exchange topology/my shop/orders created replacement (0.1s) [diff: ~settings]",
    " -  kubernetes:core/v1:Secret billing deleted (1s) ",
  );
  expect(steps.changes().split("\n")).toEqual([
    "  created   100 Queue, 400 Binding",
    "  replaced  Exchange topology/my shop/orders",
    "  deleted   Secret billing",
  ]);
});

const warnings = many(100, (i) => `    warning: number ${i}\n`).join("\n");
const run = (title: string) =>
  `${title} (staging):\n +  a:b:C d created (1s)\nDiagnostics:\n${warnings}\nResources:\n    + 1 created\n\nDuration: 2s\n`;

test("many findings are cut short, shown once, and do not hide the counts", () => {
  expect(shortReport(run("Previewing update") + run("Updating")).split("\n")).toEqual([
    "Diagnostics:",
    ...many(9, (i) => `    warning: number ${i}`),
    "    91 more lines: add --verbose to see them",
    "Resources:",
    "    + 1 created",
  ]);
});

test("a failure keeps every finding, or all of its output when it has no findings", () => {
  expect(withoutSteps(run("Updating"))).toContain(warnings);
  expect(withoutSteps("error: the stack is currently locked")).toBe("error: the stack is currently locked");
});
