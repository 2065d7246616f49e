// amqplib encodes some values that make the broker close the connection, such as NaN, and refuses others only when
// the message is sent. These checks find both kinds before the publish is accepted.
import { describe } from "../core/errors.ts";
import type { Headers } from "../core/headers.ts";

/** The size of amqplib's encoding buffer. */
const MAX_HEADER_BYTES = 65_536;
const SHORT_STRINGS = ["contentType", "contentEncoding", "correlationId", "replyTo", "messageId", "type", "appId"];

/** amqplib's names for `{ "!": type, value }`, with each integer type's size in bytes, negative if it is signed. */
const INTEGERS = new Map(
  Object.entries({
    ...{ byte: -1, int8: -1, short: -2, int16: -2, int: -4, int32: -4, long: -8, int64: -8 },
    ...{ unsignedbyte: 1, uint8: 1, unsignedshort: 2, uint16: 2, unsignedint: 4, uint32: 4, timestamp: 8 },
  }),
);

/** Checks the properties other than the headers, and returns their encoded size. */
export function checkProperties(properties: Record<string, unknown>): number {
  // The flags and the delivery mode.
  let bytes = 3;
  for (const name of SHORT_STRINGS) {
    const value = properties[name];
    if (value == null) continue;
    const length = typeof value === "string" ? Buffer.byteLength(value) : Infinity;
    if (length > 255) throw new TypeError(`${name} must be text of at most 255 bytes`);
    bytes += 1 + length;
  }
  const { priority, timestamp, replyTo, expiration } = properties;
  if (priority != null && !(typeof priority === "number" && fits(priority, 1))) {
    throw new TypeError(`priority must be a number from 0 to 255, but is ${describe(priority)}`);
  }
  if (timestamp != null && !(typeof timestamp === "number" && fits(timestamp, 8))) {
    throw new TypeError(`timestamp must be a whole number of seconds since 1970, but is ${describe(timestamp)}`);
  }
  if (replyTo === "amq.rabbitmq.reply-to") {
    throw new TypeError("replyTo cannot be amq.rabbitmq.reply-to, which needs a consumer on the publisher's channel");
  }
  if (typeof expiration === "number") bytes += 1 + String(expiration).length;
  return bytes + (priority == null ? 0 : 1) + (timestamp == null ? 0 : 8);
}

/**
 * Checks headers, and returns their encoded size. It replaces each nested value in `headers` by a copy, since a resend
 * may come after the caller has changed it.
 */
export function checkHeaders(headers: Headers): number {
  let bytes = 4;
  // Not recursive, as a table may be deep or circular. The array grows while it is iterated.
  const containers: [Headers, string | undefined][] = [[headers, undefined]];
  for (const [container, outerName] of containers) {
    const isArray = Array.isArray(container);
    for (const [key, given] of Object.entries(container)) {
      if (given === undefined && !isArray) continue;
      const name = outerName ?? key;
      if (Buffer.byteLength(key) > 255)
        throw new TypeError(`header "${name.slice(0, 40)}" has a name of over 255 bytes`);
      const typed = typeof given === "object" && given !== null && Object.hasOwn(given, "!");
      const { "!": type, value } = typed ? (given as Headers) : { "!": typeof given, value: given };
      const nested = typeof value === "object" && value !== null && !Buffer.isBuffer(value);
      const isContainer = nested && (type === "object" || (type === "table" && !Array.isArray(value)));
      const size = isContainer ? 4 : scalarSize(type, value);
      if (size === undefined) throw new TypeError(`header "${name}" holds ${describe(given)}, which AMQP cannot carry`);
      bytes += (isArray ? 0 : 1 + Buffer.byteLength(key)) + 1 + size;
      if (bytes > MAX_HEADER_BYTES) {
        throw new RangeError(`the headers exceed the encoding buffer of ${MAX_HEADER_BYTES} bytes at "${name}"`);
      }

      let copy = value;
      if (Buffer.isBuffer(value)) copy = Buffer.from(value);
      else if (nested) copy = Array.isArray(value) ? [...(value as unknown[])] : { ...value };
      if (isContainer) containers.push([copy as Headers, name]);
      container[key] = typed ? { "!": type, value: copy } : copy;
    }
  }
  return bytes;
}

/** Nothing if the value cannot be sent as that type. */
function scalarSize(type: unknown, value: unknown): number | undefined {
  const sizeIf = (valid: boolean, size: number): number | undefined => (valid ? size : undefined);
  switch (type) {
    case "string":
      return typeof value === "string" ? 4 + Buffer.byteLength(value) : undefined;
    case "object":
      return Buffer.isBuffer(value) ? 4 + value.length : sizeIf(value === null, 0);
    case "boolean":
      return 1;
    case "number": {
      const small = Number.isInteger(value) ? [1, 2, 4].find((size) => fits(value, -size)) : undefined;
      return sizeIf(Number.isFinite(value), small ?? 8);
    }
    case "double":
    case "float64":
      return sizeIf(typeof value !== "bigint" && Number.isFinite(Number(value)), 8);
    case "float":
      return sizeIf(typeof value !== "bigint" && Number.isFinite(Math.fround(Number(value))), 4);
    case "decimal": {
      const { places, digits } = (value ?? {}) as Headers;
      return sizeIf(fits(places, 1) && fits(digits, 4), 5);
    }
    default: {
      const size = INTEGERS.get(type as string);
      return size && sizeIf(fits(value, size), Math.abs(size));
    }
  }
}

/** Whether amqplib can write the value in `size` bytes, as a signed integer if `size` is negative. */
function fits(value: unknown, size: number): boolean {
  const bits = 8 * Math.abs(size);
  try {
    if (bits < 64 && typeof value === "bigint") return false;
    const integer = BigInt(
      bits < 64 ? Math.ceil(Math.abs(Number(value))) * Math.sign(Number(value)) : (value as number),
    );
    return integer === (size < 0 ? BigInt.asIntN(bits, integer) : BigInt.asUintN(bits, integer));
  } catch {
    return false;
  }
}
