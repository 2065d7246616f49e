import { z } from "zod";
import { parseOrExplain } from "../../topology/problems.ts";

const targetSchema = z.enum(["local", "kubernetes", "existing"]);

/** The value of `oncemq:target`. Only the stack named "local" has a default, so that a typo starts no servers. */
export function targetOf(stack: string, setting: unknown): z.output<typeof targetSchema> {
  if (setting === undefined && stack !== "local") {
    throw new Error(
      `Stack "${stack}" has no target. In Pulumi.${stack}.yaml, set oncemq:target to one of: ${targetSchema.options.join(", ")}.`,
    );
  }
  return parseOrExplain(
    z.object({ target: targetSchema.default("local") }),
    { target: setting },
    `settings of stack "${stack}"`,
  ).target;
}

/** The `oncemq:` keys of a stack's configuration, without that prefix. Pulumi passes object values as JSON text. */
export function ownSettings(config: Record<string, string>): Record<string, unknown> {
  const entries = Object.entries(config).flatMap(([key, text]) =>
    key.startsWith("oncemq:")
      ? [[key.slice("oncemq:".length), text.startsWith("{") ? (JSON.parse(text) as unknown) : text] as const]
      : [],
  );
  return Object.fromEntries(entries);
}
