import * as pulumi from "@pulumi/pulumi";
import { check } from "../../policies/check.ts";
import { formatFinding } from "../../policies/finding.ts";
import type { CheckInput } from "../../policies/input.ts";
import type { Settings } from "../../policies/settings.ts";

/** Runs the rules, and stops the program on an error. `warnAbout` selects which warnings are logged. */
export function enforce(
  input: CheckInput,
  settings: Settings | undefined,
  { warnAbout }: { warnAbout: "stack" | "objects" },
): void {
  const findings = check(input, settings);
  const errors = findings.filter(({ severity }) => severity === "error");
  if (errors.length > 0) failForUser(new Error(errors.map(formatFinding).join("\n")));
  for (const { kind, rule, message } of findings) {
    if ((kind === "stack") === (warnAbout === "stack")) void pulumi.log.warn(`${rule}: ${message}`);
  }
}

/** Makes Pulumi print an error as a message, without a stack trace. */
export function failForUser(error: Error): never {
  // Pulumi's runner still formats the stack trace, which takes Node 20 half a minute when it has an `apply` frame.
  throw Object.assign(new pulumi.RunError(error.message), { stack: error.message });
}
