import type { Message as Delivery } from "amqplib";
import type { Outcome } from "./events.ts";
import type { Message } from "./message.ts";
import type { PublishOptions } from "./publish-options.ts";

/** One call of a handler. */
export interface HandlerRun {
  readonly queue: string;
  /** One message, unless the consumer takes batches. */
  readonly messages: readonly Message[];
}

/** One call of `kit.publish`, or one message added to the outbox. */
export interface PublishCall {
  readonly exchange: string;
  readonly routingKey: string;
  readonly body: unknown;
  /** The message is sent with the headers that this object has when `next` is called. */
  readonly headers: Record<string, unknown>;
  readonly outbox: boolean;
}

type Wrapper<Call> = (call: Call, next: () => Promise<unknown>) => unknown;

/** Each function must call `next`, or throw. It can replace an error, but cannot turn a failure into a success. */
export interface Middleware {
  handle?: Wrapper<HandlerRun>;
  publish?: Wrapper<PublishCall>;
}

/** One pass of a delivery, or of a batch, through the guards and the handler. */
interface Pass {
  queue: string;
  deliveries: Delivery[];
  batch: boolean;
}

/** The kit's own interceptors also see the deliveries that never reach a handler. */
export interface Interceptor extends Middleware {
  pass?: (pass: Pass, next: () => Promise<void>) => Promise<void>;
  /** Called once for each delivery: with its last outcome, or with none if it went back to its queue. */
  settled?: (queue: string, delivery: Delivery, outcome: Outcome | undefined) => void;
  /** Wraps the call that hands a message to amqplib. */
  write?: (publish: () => void) => void;
}

/** Runs `work` once, inside the wrappers. The first wrapper is the outermost. */
export async function intercept<Call, Result>(
  wrappers: Wrapper<Call>[],
  call: Call,
  work: () => Result | Promise<Result>,
): Promise<Result> {
  let result: Promise<Result> | undefined;
  const step = (index: number): Promise<unknown> => {
    const wrapper = wrappers[index];
    const done = wrapper
      ? (async () => await wrapper(call, () => step(index + 1)))()
      : (result ??= (async () => await work())());
    done.catch(() => undefined); // A wrapper that does not await `next` must not cause an unhandled rejection.
    return done;
  };
  await step(0);
  if (!result) throw new Error("A middleware returned without calling next()");
  return result;
}

/** Runs `publish` inside the interceptors, with the headers that they have left. */
export function interceptPublish<Options extends PublishOptions, Result>(
  interceptors: Interceptor[],
  call: Omit<PublishCall, "headers">,
  options: Options,
  publish: (options: Options) => Promise<Result>,
): Promise<Result> {
  const wrappers = interceptors.flatMap((each) => each.publish ?? []);
  if (wrappers.length === 0) return publish(options);
  const headers = { ...options.headers };
  return intercept(wrappers, { ...call, headers }, () => publish({ ...options, headers }));
}
