import { describe, UnusableError } from "./errors.ts";
import type { Message, Unchecked } from "./message.ts";

type KeyPart = string | number | bigint | null | undefined;

/** One value, or several that together identify something. A missing or empty part parks the message. */
export type Key = KeyPart | readonly KeyPart[];

export type KeyOf<Body = Unchecked> = (message: Message<Body>) => Key;

/** The text under which a message's key is recorded. Throws when it could stand for more than one key. */
export function readKey(message: Message, keyOf?: KeyOf, what = "key"): string {
  if (!keyOf) return keyPart(message.messageId, "message id");
  let key: Key;
  try {
    key = keyOf(message);
  } catch (cause) {
    throw new UnusableError("bad-key", `The ${what} cannot be read: ${describe(cause)}`, cause);
  }
  if (Array.isArray(key) && key.length > 0) return JSON.stringify(key.map((part) => keyPart(part, what)));
  const text = keyPart(key, what);
  if (/\bundefined\b|\[object Object\]/.test(text)) {
    throw new UnusableError(
      "bad-key",
      `The ${what} ${JSON.stringify(text)} looks built from a missing field. If it is right, return it in an array`,
    );
  }
  return text;
}

/** What is left of bytes that were not UTF-8, and halves of surrogate pairs, which would be encoded as the same. */
export const DAMAGED = /[\uFFFD\p{Surrogate}]/u;

export function keyPart(value: unknown, what: string): string {
  const refuse = (problem: string): never => {
    throw new UnusableError("bad-key", `The ${what} ${problem}`);
  };
  if (typeof value === "string") {
    if (value.trim() === "") refuse("is empty");
    return DAMAGED.test(value) ? refuse("is not valid Unicode, so it cannot be told from others") : value;
  }
  if (typeof value === "bigint" || Number.isSafeInteger(value)) return String(value);
  if (typeof value === "number") return refuse(`is the number ${value}, which may have been rounded. Send it as text`);
  return refuse(value == null ? "is missing" : `must be text or an integer, but is ${describe(value)}`);
}
