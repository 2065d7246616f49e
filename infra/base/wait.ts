import { setTimeout as sleep } from "node:timers/promises";

/** Calls `attempt` until it stops throwing. Rethrows its error after `timeoutMs`, or at once if `isFatal`. */
export async function retry<T>(
  attempt: () => T | Promise<T>,
  options: { timeoutMs: number; intervalMs?: number; isFatal?: (error: unknown) => boolean },
): Promise<T> {
  const { timeoutMs, intervalMs = 200, isFatal } = options;
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (performance.now() >= deadline || isFatal?.(error)) throw error;
      await sleep(intervalMs);
    }
  }
}
