import type { StandardSchemaV1 } from "@standard-schema/spec";
import type { Message as Delivery, MessageProperties } from "amqplib";
import { decodeJson, decodeText } from "./body.ts";
import { describe, UnusableError } from "./errors.ts";
import { failedAttempts, originOf } from "./headers.ts";

/** What a body is without a schema or an annotation: whatever `JSON.parse` gave. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any
export type Unchecked = any;

export interface Message<Body = Unchecked> {
  readonly body: Body;
  /** The body's bytes, as they arrived. */
  readonly content: Buffer;
  readonly messageId: string | undefined;
  /** Where it was first published, also on a retry. */
  readonly exchange: string;
  readonly routingKey: string;
  readonly headers: Readonly<Record<string, unknown>>;
  readonly properties: MessageProperties;
  /** 1 at first, and one more after each failure that was charged. */
  readonly attempt: number;
  readonly redelivered: boolean;
}

export type Decoder = "json" | "text" | "bytes" | ((content: Buffer, properties: MessageProperties) => unknown);

const DECODERS = {
  json: decodeJson,
  text: decodeText,
  bytes: (content: Buffer): unknown => content,
};

/** Returns a function that turns a delivery into a message. It is synchronous unless the schema or decoder is not. */
export function messageReader(
  decoder: Decoder,
  schema: StandardSchemaV1 | undefined,
): (delivery: Delivery) => Message | Promise<Message> {
  const decode = typeof decoder === "function" ? decoder : DECODERS[decoder];
  if (!decode) throw new TypeError(`decode must be "json", "text", "bytes" or a function, but is ${describe(decoder)}`);

  const undecodable = (cause: unknown): never => {
    throw new UnusableError("undecodable", `The body cannot be decoded: ${describe(cause)}`, cause);
  };
  const validate = (body: unknown): unknown => (schema ? then(schema["~standard"].validate(body), validBody) : body);

  return (delivery) => {
    let body: unknown;
    try {
      body = decode(delivery.content, delivery.properties);
    } catch (error) {
      undecodable(error);
    }
    const valid = body instanceof Promise ? body.then(validate, undecodable) : validate(body);
    return then(valid, (value) => toMessage(delivery, value));
  };
}

function then<T, U>(value: T | Promise<T>, next: (value: T) => U): U | Promise<U> {
  return value instanceof Promise ? value.then(next) : next(value);
}

function validBody(result: StandardSchemaV1.Result<unknown>): unknown {
  if (!result.issues) return result.value;
  const issues = result.issues.map(({ path = [], message }) => {
    const names = path.map((part) => String(typeof part === "object" ? part.key : part));
    return `${["body", ...names].join(".")}: ${message}`;
  });
  throw new UnusableError("invalid", `The body fails its schema: ${issues.join("; ")}`);
}

function toMessage(delivery: Delivery, body: unknown): Message {
  const { content, properties, fields } = delivery;
  const { exchange, routingKey } = originOf(delivery);
  return {
    body,
    content,
    messageId: properties.messageId as string | undefined,
    exchange,
    routingKey,
    headers: properties.headers ?? {},
    properties,
    attempt: failedAttempts(delivery) + 1,
    redelivered: fields.redelivered,
  };
}
