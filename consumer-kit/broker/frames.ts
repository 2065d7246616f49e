// amqplib decodes properties with loss (binary strings, 64-bit integers, numeric types), and encodes at most 64 KiB of
// headers. This file is the one place that reaches into its internals, to read and write property bytes directly.
import type { Channel, ConfirmChannel, MessageProperties } from "amqplib";

interface ConnectionInternals {
  frameMax: number;
  /** Received bytes, from the start of the next frame. Older releases of amqplib call them `rest`. */
  unparsed?: { bytes: Buffer };
  rest?: Buffer;
  channels: { buffer: { write(frame: Buffer): void } }[];
  recvFrame(): { fields: object };
  sendContent(channel: number, content: Buffer): void;
}

interface ChannelInternals {
  ch: number;
  connection: ConnectionInternals;
  sendImmediately(method: number, fields: object): void;
  pushConfirmCallback(callback: (error: unknown) => void): void;
}

const internalsOf = (channel: Channel): ChannelInternals => channel as unknown as ChannelInternals;

const HEADER_FRAME = 2;
const FRAME_END = 0xce;
const BASIC_CLASS = 60;
const BASIC_PUBLISH = (BASIC_CLASS << 16) + 40;
/** A header frame starts with its type, channel and size (7 bytes), then a class, a weight and the body's size (12). */
const PROPERTIES_OFFSET = 19;

/** Returns its argument from `new`, so that a subclass adds its private fields to that object. */
const Existing = function (target: object): object {
  return target;
} as unknown as new (target: object) => object;

/** Links decoded properties to their frame. A private field is as invisible as a WeakMap entry, and much cheaper. */
class FrameLink extends Existing {
  readonly #frame: Buffer;

  constructor(properties: object, frame: Buffer) {
    super(properties);
    this.#frame = frame;
  }

  static frameOf(properties: object): Buffer | undefined {
    return #frame in properties ? properties.#frame : undefined;
  }
}

const watched = new WeakSet<object>();

/** Makes `propertyBytesOf` work for every message that the channel's connection receives from now on. */
export function keepPropertyBytes<T extends Channel>(channel: T): T {
  const { connection } = internalsOf(channel) as Partial<ChannelInternals>;
  if (typeof connection?.recvFrame !== "function" || watched.has(connection)) return channel;
  watched.add(connection);
  const receive = connection.recvFrame.bind(connection);
  connection.recvFrame = () => {
    const bytes = connection.unparsed?.bytes ?? connection.rest;
    // For an incomplete frame, amqplib reads from the socket and calls this function again.
    if (!bytes || bytes.length < 8 || bytes[0] !== HEADER_FRAME || bytes.length < bytes.readUInt32BE(3) + 8) {
      return receive();
    }
    const frame = receive();
    new FrameLink(frame.fields, bytes);
    return frame;
  };
  return channel;
}

/** A delivery's property flags and values, as the broker sent them. */
export function propertyBytesOf(properties: MessageProperties): Buffer | undefined {
  const frame = FrameLink.frameOf(properties);
  return frame?.subarray(PROPERTIES_OFFSET, 7 + frame.readUInt32BE(3));
}

/** Properties must fit one frame. The broker closes the connection over a larger one. */
export function maxPropertyBytes(channel: Channel): number {
  const { connection } = internalsOf(channel) as Partial<ChannelInternals>;
  return (connection?.frameMax ?? Infinity) - PROPERTIES_OFFSET - 1;
}

/** Like a mandatory `channel.publish`, for properties that are already encoded. */
export function publishEncoded(
  confirmChannel: ConfirmChannel,
  { exchange, routingKey, content }: { exchange: string; routingKey: string; content: Buffer },
  properties: Buffer,
  confirmed: (error: unknown) => void,
): void {
  const channel = internalsOf(confirmChannel);
  const frame = Buffer.alloc(PROPERTIES_OFFSET + properties.length + 1);
  frame[0] = HEADER_FRAME;
  frame.writeUInt16BE(channel.ch, 1);
  frame.writeUInt32BE(frame.length - 8, 3);
  frame.writeUInt16BE(BASIC_CLASS, 7);
  frame.writeBigUInt64BE(BigInt(content.length), 11);
  properties.copy(frame, PROPERTIES_OFFSET);
  frame[frame.length - 1] = FRAME_END;

  // This throws, with nothing written, if the channel is closed or a name cannot be encoded.
  channel.sendImmediately(BASIC_PUBLISH, { exchange, routingKey, mandatory: true, immediate: false });
  channel.connection.channels[channel.ch]?.buffer.write(frame);
  channel.connection.sendContent(channel.ch, content);
  channel.pushConfirmCallback(confirmed);
}
