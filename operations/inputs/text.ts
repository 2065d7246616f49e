import { isUtf8 } from "node:buffer";
import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";

/** A queue with a few arguments and a binding takes some 500 bytes of an export. */
export const MAX_BYTES = 200_000_000;
export const OVERSIZE = `It is over the limit of ${MAX_BYTES / 1e6} MB. Export one vhost at a time.`;

function refuseOversize(bytes: number): void {
  if (bytes > MAX_BYTES) throw new Error(OVERSIZE);
}

/** The text of a file or, for "-", of standard input. */
export async function readText(path: string): Promise<string> {
  if (path !== "-") refuseOversize((await stat(path)).size);
  // A pipe has no size, so the limit is also applied while reading.
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of (path === "-" ? process.stdin : createReadStream(path)) as AsyncIterable<Buffer>) {
    refuseOversize((bytes += chunk.length));
    chunks.push(chunk);
  }

  const content = Buffer.concat(chunks);
  const text = legacyHookDecode(content, "utf-8");
  // A name may hold the replacement character itself.
  const garbled = isUtf8(content) ? -1 : text.indexOf("\uFFFD");
  if (garbled >= 0) {
    throw new Error(`Line ${text.slice(0, garbled).split("\n").length} is not UTF-8 text. Save the file as UTF-8.`);
  }
  return text;
}
