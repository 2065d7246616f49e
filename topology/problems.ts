import { z } from "zod";

/** Parses `input`, or throws one error that lists every bad value with its path. */
export function parseOrExplain<Schema extends z.ZodType>(
  schema: Schema,
  input: unknown,
  subject: string,
): z.output<Schema> {
  const result = schema.safeParse(input);
  if (result.success) return result.data;
  const lines = result.error.issues.flatMap(withinUnion).map((issue) => {
    const causes = issue.code === "invalid_key" ? issue.issues : [issue];
    return `  ${z.core.toDotPath(issue.path) || "(top level)"}: ${causes.map(({ message }) => message).join("; ")}`;
  });
  throw new Error(`Invalid ${subject}:\n${lines.join("\n")}`);
}

/** Where a value has the type of just one of a union's forms, and its fields are wrong, the problems of those fields. */
function withinUnion(issue: z.core.$ZodIssue): z.core.$ZodIssue[] {
  const forms = issue.code === "invalid_union" ? issue.errors : [];
  const [only, ...others] = forms.filter((issues) => issues.some(({ path }) => path.length > 0));
  if (!only || others.length > 0) return [issue];
  return only.map((each) => ({ ...each, path: [...issue.path, ...each.path] }));
}
