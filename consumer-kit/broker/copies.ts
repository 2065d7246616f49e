import type { Message, Options, XDeath } from "amqplib";
import { describe, type FailureReason } from "../core/errors.ts";
import {
  BROKER_HISTORY,
  failedAttempts,
  type Headers,
  HEADERS,
  isTransportHeader,
  originOf,
  STEERING,
  withoutHeaders,
} from "../core/headers.ts";

/** Headers must fit one frame, with the publisher's own. */
const MAX_ERROR_CHARACTERS = 1000;

export interface Copy {
  content: Buffer;
  options: Omit<Options.Publish, "headers"> & { headers: Headers };
}

/**
 * A message as it must be republished to move it: persistent and mandatory, with its origin and history, and without
 * the broker key, `CC`, `user_id` (which the broker checks against the sender) or `expiration`.
 * `changes` sets further headers, or removes those that it gives as `undefined`.
 */
export function copyOf(message: Message, changes: Headers = {}): Copy {
  const origin = originOf(message);
  const { userId, expiration, clusterId, deliveryMode, headers, ...properties } =
    message.properties as unknown as Headers;
  return {
    content: message.content,
    options: {
      ...properties,
      persistent: true,
      mandatory: true,
      headers: withoutHeaders(
        {
          ...withoutHeaders(headers as Headers | undefined, (name) => STEERING.test(name)),
          [HEADERS.exchange]: origin.exchange,
          [HEADERS.routingKey]: origin.routingKey,
          ...changes,
        },
        (name) => Object.hasOwn(changes, name) && changes[name] === undefined,
      ),
    },
  };
}

/** The copy that goes to a delay queue or to the parked queue, with one more attempt counted. */
export function failedCopyOf(message: Message, reason: FailureReason, error: Error, changes?: Headers): Copy {
  const copy = copyOf(message, changes);
  copy.options.headers = {
    ...withoutHeaders(copy.options.headers, (name) => BROKER_HISTORY.test(name)),
    [HEADERS.attempts]: failedAttempts(message) + 1,
    [HEADERS.reason]: reason,
    [HEADERS.error]: describe(error.message).slice(0, MAX_ERROR_CHARACTERS),
    [HEADERS.failedAt]: new Date().toISOString(),
  };
  return copy;
}

/** The copy that takes a parked message back to its queue, with a fresh set of attempts. */
export function replayCopyOf(message: Message): Copy {
  const { headers = {} } = message.properties;
  // A message that the broker parked has its origin only in the oldest entry of `x-death`.
  const death: XDeath | undefined = HEADERS.exchange in headers ? undefined : headers["x-death"]?.at(-1);
  const copy = copyOf(
    message,
    death && { [HEADERS.exchange]: death.exchange, [HEADERS.routingKey]: death["routing-keys"][0] ?? "" },
  );
  copy.options.headers = withoutHeaders(
    copy.options.headers,
    (name) => isTransportHeader(name) && name !== HEADERS.exchange && name !== HEADERS.routingKey,
  );
  return copy;
}
