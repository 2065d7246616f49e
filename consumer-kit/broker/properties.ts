// Splits encoded AMQP 0-9-1 properties into parts and joins them again, without decoding any value.

/** One header: its name as amqplib decodes it, and its encoded name, type and value. */
export interface HeaderEntry {
  name: string;
  bytes: Buffer;
}

/** In the order of their flags, from the highest bit. A number is a fixed size, and the rest start with their length. */
const PROPERTIES = Object.entries({
  contentType: "short",
  contentEncoding: "short",
  headers: "long",
  deliveryMode: 1,
  priority: 1,
  correlationId: "short",
  replyTo: "short",
  expiration: "short",
  messageId: "short",
  timestamp: 8,
  type: "short",
  userId: "short",
  appId: "short",
  clusterId: "short",
} as const);

/** The header types of a fixed size. Text (S), bytes (x), arrays (A) and tables (F) start with their length. */
const VALUE_BYTES: Record<string, number> = {
  ...{ V: 0, t: 1, b: 1, B: 1, s: 2, u: 2, I: 4, i: 4, f: 4, D: 5 },
  ...{ l: 8, L: 8, d: 8, T: 8 },
};

export function splitProperties(bytes: Buffer): Map<string, Buffer> {
  const flags = bytes.readUInt16BE(0);
  const parts = new Map<string, Buffer>();
  let at = 2;
  PROPERTIES.forEach(([name, kind], index) => {
    if ((flags & (0x8000 >> index)) === 0) return;
    const size = kind === "short" ? 1 + bytes.readUInt8(at) : kind === "long" ? 4 + bytes.readUInt32BE(at) : kind;
    parts.set(name, bytes.subarray(at, (at += size)));
  });
  return parts;
}

export function joinProperties(parts: Map<string, Buffer>): Buffer {
  const flags = Buffer.alloc(2);
  flags.writeUInt16BE(PROPERTIES.reduce((sum, [name], index) => (parts.has(name) ? sum | (0x8000 >> index) : sum), 0));
  return Buffer.concat([flags, ...PROPERTIES.flatMap(([name]) => parts.get(name) ?? [])]);
}

export function splitHeaders(table: Buffer | undefined): HeaderEntry[] {
  const entries: HeaderEntry[] = [];
  for (let at = 4; table && at < table.length;) {
    const typeAt = at + 1 + table.readUInt8(at);
    const size = VALUE_BYTES[table.toString("latin1", typeAt, typeAt + 1)] ?? 4 + table.readUInt32BE(typeAt + 1);
    entries.push({ name: table.toString("utf8", at + 1, typeAt), bytes: table.subarray(at, (at = typeAt + 1 + size)) });
  }
  return entries;
}

export const joinHeaders = (entries: HeaderEntry[]): Buffer => withLength(entries.map(({ bytes }) => bytes));

export const sizeOf = (entries: HeaderEntry[]): number => entries.reduce((sum, { bytes }) => sum + bytes.length, 0);

/** Encodes a header of the kit's own: text, bytes, an integer, a boolean, or an array of those. */
export function headerEntry(name: string, value: unknown): HeaderEntry {
  const key = Buffer.from(name);
  return { name, bytes: Buffer.concat([Buffer.of(key.length), key, encodeValue(value)]) };
}

function encodeValue(value: unknown): Buffer {
  const typed = (type: string, bytes: Buffer): Buffer => Buffer.concat([Buffer.from(type), bytes]);
  if (typeof value === "string") return typed("S", withLength([Buffer.from(value)]));
  if (Buffer.isBuffer(value)) return typed("x", withLength([value]));
  if (typeof value === "boolean") return typed("t", Buffer.of(Number(value)));
  if (Array.isArray(value)) return typed("A", withLength(value.map(encodeValue)));
  const integer = Buffer.alloc(8);
  integer.writeBigInt64BE(BigInt(value as number));
  // Other clients may expect a small count as one byte, which is how amqplib sends it.
  return Math.abs(value as number) < 128 ? typed("b", integer.subarray(7)) : typed("l", integer);
}

function withLength(parts: Buffer[]): Buffer {
  const bytes = Buffer.concat([Buffer.alloc(4), ...parts]);
  bytes.writeUInt32BE(bytes.length - 4);
  return bytes;
}
