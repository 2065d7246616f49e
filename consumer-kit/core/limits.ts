/** Node fires a longer timer at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;

/** Returns an option that must be a whole number in a range, or throws an error that names it. */
export function requireInteger(name: string, value: number, min = 1, max = MAX_TIMER_MS): number {
  if (Number.isInteger(value) && value >= min && value <= max) return value;
  throw new RangeError(`${name} must be a whole number from ${min} to ${max}, but is ${String(value)}`);
}

export const DAY_MS = 86_400_000;
export const MAX_RETENTION_MS = 3650 * DAY_MS;
