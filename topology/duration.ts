const UNIT_MS = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 };

/** RabbitMQ refuses a TTL of more than ten years. */
export const MAX_TTL_MS = 315_360_000_000;

/** A whole number and a unit: "500ms", "10s", "1m", "2h", "7d". */
export type Duration = `${number}${keyof typeof UNIT_MS}`;

/** Milliseconds, or NaN when the text is not a duration. */
export function parseDuration(text: string): number {
  const match = /^(\d+)(ms|s|m|h|d)$/.exec(text);
  return match ? Number(match[1]) * UNIT_MS[match[2] as keyof typeof UNIT_MS] : NaN;
}

/** The one spelling of a span, in its largest whole unit, so that "60s" and "1m" name the same broker object. */
export function formatDuration(ms: number): string {
  const [unit, size] = Object.entries(UNIT_MS).find(([, size]) => ms % size === 0) ?? ["ms", 1];
  return `${ms / size}${unit}`;
}
