import { inspect } from "node:util";

/** Thrown by a handler when another attempt cannot help. The message is parked at once. */
export class PermanentError extends Error {
  override readonly name: string = "PermanentError";
}

/** A store did not answer. The message waits, and is charged no attempt. Guards throw it, and a handler may. */
export class StoreError extends Error {
  override readonly name = "StoreError";
  readonly store: string;

  constructor(store: string, cause: unknown) {
    super(`${store} is unavailable: ${describe(cause)}`, { cause });
    this.store = store;
  }
}

/**
 * - `unroutable`: no queue is bound for it.
 * - `refused`: a queue is full or down, or the broker does not allow the publish.
 * - `unproven`: it may be a duplicate, but nothing rules out that it was refused.
 * - `timeout`: no confirm came in time.
 * - `buffer-full`, `closed`: the kit did not take it, or closed before the confirm.
 */
export type PublishErrorCode = "unroutable" | "refused" | "unproven" | "timeout" | "buffer-full" | "closed";

/** The message may not be stored, so the caller still owns it. Send it again with this `messageId` and `resend`. */
export class PublishError extends Error {
  override readonly name = "PublishError";
  readonly code: PublishErrorCode;
  readonly messageId: string;

  constructor(code: PublishErrorCode, messageId: string, message: string, cause?: unknown) {
    super(message, cause === undefined ? undefined : { cause });
    this.code = code;
    this.messageId = messageId;
  }
}

/** Why a message was retried or parked. These are stored in the `x-oncemq-reason` header. */
export type FailureReason =
  "handler-error" | "timeout" | "too-early" | "permanent" | "undecodable" | "invalid" | "bad-key" | "conflict";

/** A message that the kit itself finds unusable. */
export class UnusableError extends PermanentError {
  override readonly name = "UnusableError";
  readonly reason: FailureReason;

  constructor(reason: FailureReason, message: string, cause?: unknown) {
    super(message, cause === undefined ? undefined : { cause });
    this.reason = reason;
  }
}

export class HandlerTimeoutError extends Error {
  override readonly name = "HandlerTimeoutError";
}

export class LeaseLostError extends Error {
  override readonly name = "LeaseLostError";
}

/** Ends a pass through the guards whose handler must not start. It is no failure. */
export class RecalledError extends Error {
  override readonly name = "RecalledError";
  override readonly message = "The message goes back to its queue";
}

export function toError(thrown: unknown): Error {
  return thrown instanceof Error ? thrown : new Error(describe(thrown), { cause: thrown });
}

export function describe(thrown: unknown): string {
  if (typeof thrown === "string") return thrown;
  // A refused connection to a name with several addresses has a code and no message.
  return thrown instanceof Error
    ? thrown.message || (thrown as { code?: string }).code || thrown.name
    : inspect(thrown);
}
