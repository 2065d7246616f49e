import { setTimeout as sleep } from "node:timers/promises";

/** Calls `attempt` until it stops throwing. After `timeoutMs`, or once `hopeless` says so, throws its last error. */
export async function retry<T>(
  attempt: () => T | Promise<T>,
  {
    timeoutMs,
    intervalMs = 200,
    hopeless,
  }: { timeoutMs: number; intervalMs?: number; hopeless?: (error: unknown) => boolean },
): Promise<T> {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (performance.now() >= deadline || hopeless?.(error)) throw error;
      await sleep(intervalMs);
    }
  }
}
