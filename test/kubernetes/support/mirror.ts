import { createHash } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { type Zippable, zipSync } from "fflate";

/** Set on the throw-away cluster only. Another cluster's pods may have no way to this machine. */
export const HOST_ADDRESS = process.env.ONCEMQ_TEST_HOST_ADDRESS;

export const sha256 = (bytes: Uint8Array) => createHash("sha256").update(bytes).digest("hex");

function tree(path: string): Zippable | Uint8Array {
  if (!statSync(path).isDirectory()) return readFileSync(path);
  return Object.fromEntries(readdirSync(path).map((name) => [name, tree(join(path, name))]));
}

/** Packs a folder of .ez files or application folders as a release does: one .ez each, at the top level. */
export function releaseArchive(folder: string) {
  const entries = Object.entries(tree(folder) as Zippable).map(([name, content]) =>
    name.endsWith(".ez") ? [name, content] : [`${name}.ez`, zipSync({ [name]: content })],
  );
  return zipSync(Object.fromEntries(entries), { level: 0 });
}

/** Serves an archive to the pods behind a redirect, as GitHub does. */
export async function serveArchive(archive: Uint8Array) {
  const mirror = {
    archive,
    downloads: 0,
    url: "",
    close: () => void server.close().closeAllConnections(),
  };
  const server = createServer((request, response) => {
    if (request.url === "/plugin.zip") return response.writeHead(302, { location: `${origin}/asset` }).end();
    if (request.url !== "/asset") return response.writeHead(404).end();
    mirror.downloads++;
    response.end(mirror.archive);
  });
  await once(server.listen(0, HOST_ADDRESS), "listening");
  const origin = `http://${HOST_ADDRESS}:${(server.address() as AddressInfo).port}`;
  mirror.url = `${origin}/plugin.zip`;
  return mirror;
}
