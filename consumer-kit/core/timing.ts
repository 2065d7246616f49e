import { setTimeout as sleep } from "node:timers/promises";

/** Doubles from `firstMs` up to `maxMs`, with jitter so that waiting workers do not return together. */
export function backoffMs(tries: number, firstMs: number, maxMs: number): number {
  return Math.min(firstMs * 2 ** tries, maxMs) * (0.75 + Math.random() / 4);
}

/** Sleeps, but no longer than until `signal` aborts. */
export async function pause(ms: number, signal: AbortSignal): Promise<void> {
  await sleep(ms, undefined, { signal }).catch(() => undefined);
}

/** Waits for `work` to end either way, for at most `ms`. Says whether it did. */
export function endsWithin(ms: number, work: Promise<unknown>): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, ms, false);
    const ended = (): void => {
      clearTimeout(timer);
      resolve(true);
    };
    work.then(ended, ended);
  });
}
