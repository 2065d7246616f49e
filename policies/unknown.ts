import type { Arguments } from "../topology/broker-objects.ts";

/** Thrown at a rule that reads what a preview cannot tell yet. Its message is the value's name. */
export class UnknownValue extends Error {
  override readonly name = "UnknownValue";
}

/** Makes a property unreadable, so that no rule can mistake it for absent or sound. */
export function markUnknown(object: object, key: string): void {
  Object.defineProperty(object, key, {
    enumerable: true,
    get() {
      throw new UnknownValue(key);
    },
  });
}

export function ifKnown<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (error instanceof UnknownValue) return undefined;
    throw error;
  }
}

/** Lets a rule judge the other arguments of an object that has an unknown one. */
export function knownEntries(args: Arguments): [string, unknown][] {
  return Object.keys(args).flatMap((key) => ifKnown((): [string, unknown][] => [[key, args[key]]]) ?? []);
}
