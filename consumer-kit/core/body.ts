import { isUtf8 } from "node:buffer";
import zlib from "node:zlib";
import type { MessageProperties } from "amqplib";
import { describe } from "./errors.ts";
import { parseJson } from "./json.ts";

/** The broker's default limit on a body. */
const MAX_DECOMPRESSED_BYTES = 16 * 2 ** 20;

type Decompress = (content: Buffer, options: { maxOutputLength: number }) => Buffer;

const DECOMPRESSORS = new Map<string, Decompress | undefined>([
  ["gzip", zlib.gunzipSync],
  ["x-gzip", zlib.gunzipSync],
  ["deflate", zlib.inflateSync],
  ["zlib", zlib.inflateSync],
  ["deflate-raw", zlib.inflateRawSync],
  ["br", zlib.brotliDecompressSync],
  // From Node.js 22.15 on.
  ["zstd", (zlib as { zstdDecompressSync?: Decompress }).zstdDecompressSync],
]);

const CHARSET = /;\s*charset\s*=\s*"?([^";\s]+)/i;
/** Publishers often say ASCII of text that is UTF-8, which includes it. */
const UTF8 = /^(utf[-_]?8(mb[34])?|(us-)?ascii)$/i;
const utf8 = new TextDecoder("utf-8", { fatal: true });

export function decodeText(content: Buffer, properties: MessageProperties): string {
  const { bytes, charset } = unpack(content, properties);
  return toText(bytes, charset);
}

export function decodeJson(content: Buffer, properties: MessageProperties): unknown {
  const { bytes, charset } = unpack(content, properties);
  try {
    return parseJson(toText(bytes, charset));
  } catch (error) {
    if (charset === undefined) throw error;
    try {
      // JSON's own encoding is UTF-8, so a body that is valid as such only has the wrong label.
      return parseJson(utf8.decode(bytes));
    } catch {
      throw error;
    }
  }
}

/** Decompresses a body, and finds its charset if that is not UTF-8. */
function unpack(content: Buffer, properties: MessageProperties): { bytes: Buffer; charset: string | undefined } {
  const { contentType, contentEncoding } = properties as { contentType?: string; contentEncoding?: string };
  let bytes = content;
  let charset = contentType?.includes(";") ? CHARSET.exec(contentType)?.[1] : undefined;
  if (contentEncoding) {
    // Spring puts the charset here, and each compression in front: "gzip:UTF-8". HTTP puts each behind, after a comma.
    const names = contentEncoding
      .toLowerCase()
      .split(",")
      .reverse()
      .flatMap((part) => part.split(":"));
    for (const name of names.map((each) => each.trim())) {
      if (DECOMPRESSORS.has(name)) bytes = decompress(name, bytes);
      else if (charset === undefined && isCharset(name)) charset = name;
    }
  }
  return { bytes, charset: charset === undefined || UTF8.test(charset) ? undefined : charset };
}

function decompress(name: string, bytes: Buffer): Buffer {
  try {
    const run = DECOMPRESSORS.get(name);
    if (!run) throw new Error("this version of Node.js does not support it");
    return run(bytes, { maxOutputLength: MAX_DECOMPRESSED_BYTES });
  } catch (cause) {
    const tooLarge = (cause as { code?: unknown }).code === "ERR_BUFFER_TOO_LARGE";
    // A service that decompresses a body and passes it on often leaves the label on it.
    if (!tooLarge && isUtf8(bytes)) return bytes;
    const why = tooLarge ? `it expands past the limit of ${MAX_DECOMPRESSED_BYTES} bytes` : describe(cause);
    throw new Error(`its content encoding is "${name}", but ${why}`, { cause });
  }
}

function isCharset(name: string): boolean {
  try {
    // UTF-32 is a charset that `TextDecoder` lacks, and it must not be read as UTF-8.
    return UTF8.test(name) || name.startsWith("utf-32") || Boolean(new TextDecoder(name));
  } catch {
    return false;
  }
}

function toText(bytes: Buffer, charset: string | undefined): string {
  if (charset === undefined) return utf8.decode(bytes);
  try {
    // Java writes "UTF-16" big-endian with a byte order mark, which `TextDecoder` does not follow.
    const bigEndian = /^utf-16$/i.test(charset) && bytes[0] === 0xfe && bytes[1] === 0xff;
    const decoder = new TextDecoder(bigEndian ? "utf-16be" : charset, { fatal: true });
    // Without `stream`, some versions of Node.js read windows-1252 as Latin-1.
    return decoder.decode(bytes, { stream: true }) + decoder.decode();
  } catch (cause) {
    throw new Error(`its charset is "${charset}": ${describe(cause)}`, { cause });
  }
}
