import { createHash } from "node:crypto";
import { cp, readdir, readFile, stat, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { unzipSync } from "fflate";
import { EnvHttpProxyAgent, fetch } from "undici";
import { cachedFolder, fingerprint } from "./cache.ts";
import type { CommunityChoice } from "./choose.ts";

/** The real archive holds the plugin, Elixir and its logger, and is a small fraction of this. */
const MAX_ARCHIVE_BYTES = 128 * 2 ** 20;
const SILENCE_MS = 30_000;

/** Puts the community plugin in the cache, from a download, a local archive or a local folder. */
export async function installCommunity(choice: CommunityChoice, cacheDir: string): Promise<string> {
  const { path, url, sha256 } = choice;
  if (path && (await isFolder(path))) {
    checkContents(choice, await readdir(path), path);
    // A copy, so that a running broker is not changed by an edit of the original.
    return cachedFolder(cacheDir, `community-${await fingerprint(path)}`, (folder) =>
      cp(path, folder, { recursive: true, dereference: true }),
    );
  }
  // Without its query, where a signed address keeps its token.
  const origin = path ?? url.replace(/\?.*/s, "");
  if (!sha256) throw new Error(`No checksum is recorded for ${origin}. Set community.sha256.`);
  return cachedFolder(cacheDir, `community-${sha256}`, async (folder) => {
    const archive = path ? await readFile(path) : await download(url, origin);
    const actual = createHash("sha256").update(archive).digest("hex");
    if (actual !== sha256) {
      throw new Error(
        `The community plugin from ${origin} has SHA-256 ${actual}, not ${sha256}, so it was not installed. ` +
          `If you trust this archive, set community.sha256.`,
      );
    }
    const files = unpack(archive, origin);
    checkContents(choice, [...files.keys()], origin);
    for (const [name, content] of files) await writeFile(join(folder, name), content);
  });
}

async function isFolder(path: string): Promise<boolean> {
  const stats = await stat(path).catch((cause: Error) => {
    throw new Error(`Cannot read community.path: ${cause.message}`, { cause });
  });
  return stats.isDirectory();
}

async function download(url: string, origin: string): Promise<Buffer> {
  const dispatcher = new EnvHttpProxyAgent({
    headersTimeout: SILENCE_MS,
    bodyTimeout: SILENCE_MS,
    maxResponseSize: MAX_ARCHIVE_BYTES,
  });
  try {
    const response = await fetch(url, { dispatcher });
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    return Buffer.from(await response.arrayBuffer());
  } catch (cause) {
    // fetch says only "fetch failed" or "terminated", and keeps the reason in its own cause.
    const { message, code } = ((cause as Error).cause ?? cause) as NodeJS.ErrnoException;
    throw new Error(
      `Cannot download the community plugin from ${origin}: ${message || code}. Nothing was installed. ` +
        `Try again, set community.mirror or community.path, or use plugin: bundled, which needs no download.`,
      { cause },
    );
  } finally {
    await dispatcher.destroy();
  }
}

/** The .ez files by their base names, so that no entry can point outside the folder. */
function unpack(archive: Buffer, origin: string): Map<string, Uint8Array> {
  try {
    // An archive that was packed again on macOS has a "._" twin of each file, which RabbitMQ would try to load.
    const files = unzipSync(archive, { filter: ({ name }) => /^[^.].*\.ez$/.test(basename(name)) });
    return new Map(Object.entries(files).map(([name, content]) => [basename(name), content]));
  } catch (cause) {
    throw new Error(`${origin} is not a zip archive: ${(cause as Error).message}`, { cause });
  }
}

/** The release is what was checked against the broker, so another one must not slip in under its name. */
function checkContents({ application, release }: CommunityChoice, names: string[], origin: string): void {
  const found = names.filter((name) => name.startsWith(application));
  const expected = `${application}-${release}`;
  if (found.some((name) => [application, expected].includes(name.replace(/\.ez$/, "")))) return;
  throw new Error(
    found.length > 0
      ? `${origin} holds ${found.join(", ")}, but community.release is ${release}. Make the two agree.`
      : `${origin} does not hold the community plugin: it has no ${expected}.ez, and no folder of that name.`,
  );
}
