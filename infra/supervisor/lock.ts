import { hash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

/**
 * Runs `work` while no other process holds the lock of this name. The lock is an abstract socket, which the kernel
 * frees when its holder dies. `onBusy` is called once if the lock is taken, and may throw to stop the wait.
 */
export async function withLock<T>(name: string, work: () => Promise<T>, onBusy?: () => void): Promise<T> {
  const address = `\0oncemq-${hash("sha256", name)}`;
  for (let waited = false; ; waited = true) {
    const lock = createServer().listen(address).unref();
    try {
      await once(lock, "listening");
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "EADDRINUSE") throw error;
      if (!waited) onBusy?.();
      await sleep(200);
      continue;
    }
    try {
      return await work();
    } finally {
      lock.close();
    }
  }
}
