import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { chmod, mkdir, mkdtemp, readdir, readFile, rename, rm, stat } from "node:fs/promises";
import { join, resolve } from "node:path";

/**
 * The folder `name` under `cacheDir`, filled first if it is missing. It appears whole or not at all, so a kill
 * leaves nothing that a later call would trust, and of several concurrent calls one simply wins.
 */
export async function cachedFolder(
  cacheDir: string,
  name: string,
  fill: (folder: string) => Promise<void>,
): Promise<string> {
  const folder = resolve(cacheDir, name);
  if (existsSync(folder)) return folder;
  await mkdir(cacheDir, { recursive: true });
  const draft = await mkdtemp(resolve(cacheDir, ".draft-"));
  try {
    await fill(draft);
    await chmod(draft, 0o755);
    await rename(draft, folder).catch((error: unknown) => {
      if (!existsSync(folder)) throw error;
    });
  } finally {
    await rm(draft, { recursive: true, force: true });
  }
  return folder;
}

/** A short digest of the names and contents of everything under `folder`, and of `context`. */
export async function fingerprint(folder: string, context: string[] = []): Promise<string> {
  const hash = createHash("sha256").update(JSON.stringify(context));
  for (const name of (await readdir(folder, { recursive: true })).sort()) {
    const path = join(folder, name);
    if (!(await stat(path)).isFile()) continue;
    const content = await readFile(path);
    hash.update(JSON.stringify([name, content.length])).update(content);
  }
  return hash.digest("hex").slice(0, 16);
}
