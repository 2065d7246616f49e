import { isDeepStrictEqual } from "node:util";
import type { dynamic } from "@pulumi/pulumi";

/** How the engine marks a value that a preview does not know yet. */
const UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9";

export function hasUnknown(value: unknown): boolean {
  return JSON.stringify(value).includes(UNKNOWN);
}

interface Lifecycle<Spec, Result> {
  /** Makes the real resource match `spec`. It must be idempotent: an earlier attempt may have been interrupted. */
  apply(spec: Spec, previous: Result | undefined): Result | Promise<Result>;
  /** Whether the real resource still matches an unchanged `spec`. */
  isUpToDate?(spec: Spec): Promise<boolean>;
  /** Returns the reason if this change is not allowed. */
  refuse?(before: Spec, after: Spec): string | undefined;
  /** Like `refuse`, for a check that has side effects and so cannot run in a preview. */
  refuseUpdate?(before: Spec, after: Spec): Promise<string | undefined>;
  remove?(spec: Spec): Promise<void>;
}

/** A dynamic provider that never replaces its resource. It calls `apply` when the spec or the real resource changed. */
export function converge<Spec, Result>(
  lifecycle: Lifecycle<Spec, Result>,
): dynamic.ResourceProvider<{ spec: Spec }, { spec: Spec; result: Result }> {
  return {
    async diff(_id, { spec: before }, { spec }) {
      if (hasUnknown(spec)) return { changes: true };
      throwIfRefused(lifecycle.refuse?.(before, spec));
      return { changes: !isDeepStrictEqual(before, spec) || (await lifecycle.isUpToDate?.(spec)) === false };
    },
    create: async ({ spec }) => ({ id: "oncemq", outs: { spec, result: await lifecycle.apply(spec, undefined) } }),
    async update(_id, { spec: before, result }, { spec }) {
      throwIfRefused(await lifecycle.refuseUpdate?.(before, spec));
      return { outs: { spec, result: await lifecycle.apply(spec, result) } };
    },
    delete: async (_id, { spec }) => lifecycle.remove?.(spec),
  };
}

function throwIfRefused(reason: string | undefined): void {
  // Pulumi prints the stack trace of a provider's error, which would only bury the message.
  if (reason) throw Object.assign(new Error(reason), { stack: "" });
}
