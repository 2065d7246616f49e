import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";

/** Set on the throw-away cluster only. Another cluster's pods may have no way to this machine. */
export const HOST_ADDRESS = process.env.ONCEMQ_TEST_HOST_ADDRESS;

export const sha256 = (bytes: Uint8Array) => createHash("sha256").update(bytes).digest("hex");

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
