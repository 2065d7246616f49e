import type { StandardSchemaV1 } from "@standard-schema/spec";
import { parseJson } from "../core/json.ts";
import { describeIssues, type KeySchemas } from "../core/message.ts";
import type { OutboxOptions } from "../core/publish-options.ts";
import { endsWithin } from "../core/timing.ts";

export type Publishing = [exchange: string, routingKey: string, body: unknown, options?: OutboxOptions];
export type Send = (...message: Publishing) => Promise<unknown>;
type Result = StandardSchemaV1.Result<unknown>;

const SCHEMA_TIMEOUT_MS = 30_000;

/**
 * Makes a function that checks a body against its routing key's schema, and then calls `send`. It sends in the order
 * of its calls, and at once unless this schema or that of an earlier call is asynchronous.
 */
export function validating(schemas: KeySchemas): (send: Send, ...message: Publishing) => Promise<unknown> {
  /** Ends when the schemas of all earlier calls have answered. */
  let earlier: Promise<unknown> | undefined;

  return async (send, exchange, routingKey, body, options) => {
    const schema = schemas.get(routingKey);
    if (!schema) throw new TypeError(`The routing key ${JSON.stringify(routingKey)} has no schema. Give wrap() one`);
    const encoded = body instanceof Uint8Array ? Buffer.from(body) : (JSON.stringify(body) as string | undefined);
    const isJson = typeof encoded === "string";
    // The schema gets what a consumer will decode: a `Date`, for one, arrives as text.
    const result = schema["~standard"].validate(isJson ? parseJson(encoded) : encoded);
    if (!earlier && !(result instanceof Promise)) {
      assertValid(routingKey, result);
      return send(exchange, routingKey, body, options);
    }

    // The caller may change its objects while this call waits.
    const copy: Publishing = [exchange, routingKey, isJson ? JSON.parse(encoded) : encoded, { ...options }];
    const answer = inTime(routingKey, Promise.resolve(result), options?.timeoutMs ?? SCHEMA_TIMEOUT_MS);
    const turn = Promise.allSettled([answer, earlier]).then(([own]) => own);
    earlier = turn;
    const settled = await turn;
    if (earlier === turn) earlier = undefined;
    if (settled.status === "rejected") throw settled.reason;
    assertValid(routingKey, settled.value);
    return send(...copy);
  };
}

/** A schema that never answers would hold every later publish. */
async function inTime(routingKey: string, result: Promise<Result>, timeoutMs: number): Promise<Result> {
  if (await endsWithin(timeoutMs, result)) return result;
  throw new Error(`The schema of ${JSON.stringify(routingKey)} did not answer in ${timeoutMs} ms, so nothing was sent`);
}

function assertValid(routingKey: string, { issues }: Result): void {
  if (issues)
    throw new TypeError(`The body fails the schema of ${JSON.stringify(routingKey)}: ${describeIssues(issues)}`);
}
