import { describe, UnusableError } from "./errors.ts";

/** Database clients put these on errors whose text can hold a statement's values. */
const STATEMENT_FIELDS = ["sql", "query", "params", "severity", "clientVersion"];
const MAX_CAUSES = 8;

/**
 * An error's text for a log or a trace. Parsers, schemas and databases quote their input, which is a message's body, so
 * what they said is replaced by their error's code or name. The parked copy still has the whole text.
 */
export function redact(error: Error): string {
  if (error instanceof UnusableError && error.reason !== "handler-error") return error.reason;
  let text = describe(error);
  let cause: unknown = error;
  for (let depth = 0; cause instanceof Error && depth < MAX_CAUSES; depth++, cause = cause.cause) {
    const each = cause;
    if (!(each instanceof SyntaxError) && !STATEMENT_FIELDS.some((field) => field in each)) continue;
    text = text.replace(describe(each), () => codeOf(each) ?? codeOf(each.cause) ?? each.name);
  }
  return text;
}

function codeOf(error: unknown): string | undefined {
  const code = (error as { code?: unknown } | undefined)?.code;
  return typeof code === "string" ? code : undefined;
}
