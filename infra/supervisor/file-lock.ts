import { mkdir, readdir, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";

/**
 * Runs `work` unless another live process has a file in `dir`, on any operating system. Each process writes its file
 * before it looks for others, so two that start together may both give up, but never both run.
 */
export async function withFileLock<T>(
  dir: string,
  work: () => Promise<T>,
  onBusy: (file: string) => never,
): Promise<T> {
  const own = join(dir, String(process.pid));
  await mkdir(dir, { recursive: true });
  await writeFile(own, "");
  try {
    for (const name of await readdir(dir)) {
      if (!/^[1-9]\d*$/.test(name) || Number(name) === process.pid) continue;
      if (isRunning(Number(name))) onBusy(join(dir, name));
      await rm(join(dir, name), { force: true });
    }
    return await work();
  } finally {
    await rm(own, { force: true });
  }
}

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch {
    // The folder is in this user's cache, so another user's process has only inherited the id.
    return false;
  }
}
