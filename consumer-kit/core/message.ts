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

/** A schema for each routing key that a consumer handles. */
export type KeySchemas = ReadonlyMap<string, StandardSchemaV1>;

/** Returns a function that turns a delivery into a message. It is synchronous unless the schema or decoder is not. */
export function messageReader(
  decoder: Decoder,
  oneSchema: StandardSchemaV1 | undefined,
  keySchemas?: KeySchemas,
): (delivery: Delivery) => Message | Promise<Message> {
  const decode = typeof decoder === "function" ? decoder : DECODERS[decoder];
  if (!decode) throw new TypeError(`decode must be "json", "text", "bytes" or a function, but is ${describe(decoder)}`);

  const undecodable = (cause: unknown): never => {
    throw new UnusableError("undecodable", `The body cannot be decoded: ${describe(cause)}`, cause);
  };

  return (delivery) => {
    const schema = keySchemas ? schemaOf(delivery, keySchemas) : oneSchema;
    let body: unknown;
    try {
      body = decode(delivery.content, delivery.properties);
    } catch (error) {
      undecodable(error);
    }
    const valid =
      body instanceof Promise ? body.then((value) => validate(schema, value), undecodable) : validate(schema, body);
    return then(valid, (value) => toMessage(delivery, value));
  };
}

function schemaOf(delivery: Delivery, schemas: KeySchemas): StandardSchemaV1 {
  const { routingKey } = originOf(delivery);
  const schema = schemas.get(routingKey);
  if (schema) return schema;
  const known = [...schemas.keys()].map((key) => JSON.stringify(key)).join(", ");
  throw new UnusableError("invalid", `The routing key ${JSON.stringify(routingKey)} has no handler. Handled: ${known}`);
}

function then<T, U>(value: T | Promise<T>, next: (value: T) => U): U | Promise<U> {
  return value instanceof Promise ? value.then(next) : next(value);
}

function validate(schema: StandardSchemaV1 | undefined, body: unknown): unknown {
  return schema ? then(schema["~standard"].validate(body), validBody) : body;
}

function validBody(result: StandardSchemaV1.Result<unknown>): unknown {
  if (!result.issues) return result.value;
  throw new UnusableError("invalid", `The body fails its schema: ${describeIssues(result.issues)}`);
}

export function describeIssues(issues: readonly StandardSchemaV1.Issue[]): string {
  const described = issues.map(({ path = [], message }) => {
    const names = path.map((part) => String(typeof part === "object" ? part.key : part));
    return `${["body", ...names].join(".")}: ${message}`;
  });
  return described.join("; ");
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
