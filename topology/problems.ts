import { z } from "zod";

/** Parses `input`, or throws one error that lists every bad value with its path. */
export function parseOrExplain<Schema extends z.ZodType>(
  schema: Schema,
  input: unknown,
  subject: string,
): z.output<Schema> {
  const result = schema.safeParse(input);
  if (result.success) return result.data;
  const lines = result.error.issues.map((issue) => {
    const causes = issue.code === "invalid_key" ? issue.issues : [issue];
    return `  ${z.core.toDotPath(issue.path) || "(top level)"}: ${causes.map(({ message }) => message).join("; ")}`;
  });
  throw new Error(`Invalid ${subject}:\n${lines.join("\n")}`);
}
