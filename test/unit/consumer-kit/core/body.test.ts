import { spawnSync } from "node:child_process";
import zlib from "node:zlib";
import fc from "fast-check";
import { expect, test } from "vitest";
import { messageReader } from "../../../../consumer-kit/core/message.ts";
import { delivery } from "../messages.ts";

const read = (decoder: "json" | "text" | "bytes", body: Buffer | string, properties = {}) =>
  (messageReader(decoder, undefined)({ ...delivery(properties), content: Buffer.from(body) }) as any).body;
const TEXT = '"Zoë"';
const utf16 = Buffer.from(TEXT, "utf16le");

test.for([
  [{ contentType: "text/plain; charset=utf-16le" }, utf16],
  [{ contentType: 'text/plain;Charset="UTF-16"' }, Buffer.from(`\uFEFF${TEXT}`, "utf16le").swap16()],
  [{ contentType: "text/plain; charset=us-ascii" }, TEXT],
  [{ contentEncoding: "ISO-8859-1" }, Buffer.from(TEXT, "latin1")],
  [{ contentEncoding: "UTF-8" }, TEXT],
  [{ contentEncoding: "binary" }, TEXT],
  [{ contentEncoding: "gzip" }, TEXT],
  [{ contentEncoding: "gzip" }, zlib.gzipSync(TEXT)],
  [{ contentEncoding: "gzip:UTF-16LE" }, zlib.gzipSync(utf16)],
  [{ contentEncoding: "deflate, br" }, zlib.brotliCompressSync(zlib.deflateSync(TEXT))],
] as const)("a body with %j is decoded", ([properties, body]) => {
  expect([read("text", body, properties), read("json", body, properties)]).toEqual([TEXT, "Zoë"]);
  expect(read("bytes", body, properties)).toEqual(Buffer.from(body));
});

test("windows-1252 is not Latin-1, and UTF-8 JSON survives a wrong label", () => {
  expect(read("text", Buffer.of(0x80), { contentEncoding: "windows-1252" })).toBe("€");
  expect(read("json", TEXT, { contentType: "application/json; charset=utf-16" })).toBe("Zoë");
});

test("what cannot be decoded is named", () => {
  expect(() => read("text", "a", { contentType: "text/plain; charset=utf-7" })).toThrow('charset is "utf-7"');
  const gzip = { contentEncoding: "gzip" };
  expect(() => read("json", zlib.gzipSync(TEXT).subarray(0, 12), gzip)).toThrow('encoding is "gzip"');
  expect(() => read("text", zlib.gzipSync(Buffer.alloc(2 ** 24 + 1)), gzip)).toThrow("past the limit of 16777216");
});

test("only integers that would be rounded become text", () => {
  const property = fc.property(
    fc.jsonValue(),
    fc.string({ unit: fc.constantFrom('"', "\\", "9007199254740993") }),
    (value, text) => {
      fc.pre(!/\d{16}/.test(JSON.stringify(value)));
      const body = `[${JSON.stringify(text)},${JSON.stringify(value)},-9007199254740993,9007199254740991]`;
      expect(read("json", body)).toEqual([text, JSON.parse(JSON.stringify(value)), "-9007199254740993", 2 ** 53 - 1]);
    },
  );
  fc.assert(property, { seed: 1 });
  expect(() => read("json", "{9007199254740993:1}")).toThrow("cannot be decoded");
});

test("in a heap of 128 MB, JSON that would exhaust it is refused and other large JSON is decoded", () => {
  const script = `
    const { parseJson } = await import(${JSON.stringify(new URL("../../../../consumer-kit/core/json.ts", import.meta.url).href)});
    const tried = (text) => { try { return parseJson(text).at(-1); } catch (error) { return error.message; } };
    console.log(tried("[".repeat(3e6) + "]".repeat(3e6)));
    console.log(tried("[" + "{},".repeat(5e6) + "1]"));
    console.log(tried("[" + "[".repeat(249_999) + "]".repeat(249_999) + ',"deep"]'));
    console.log(tried('["' + "\\\\n".repeat(5e6) + '",9007199254740993]'));`;
  const args = ["--max-old-space-size=128", "--import", "tsx", "--input-type=module", "-e", script];
  expect(spawnSync(process.execPath, args, { encoding: "utf8" }).stdout.trim().split("\n")).toEqual([
    expect.stringContaining("limit of 250000"),
    expect.stringContaining("half the heap"),
    "deep",
    "9007199254740993",
  ]);
}, 60_000);
