import type { BatchOptions } from "./consumer/options.ts";
import type { Transaction } from "./core/database.ts";
import { entry } from "./core/manifest.ts";
import type { KeySchemas, Message, Unchecked } from "./core/message.ts";
import { addTrackers } from "./core/publish-options.ts";
import type { AppName } from "./core/topology-types.ts";
import type { Kit } from "./kit.ts";
import { type Publishing, type Send, validating } from "./publisher/validated.ts";
import type { Schemas, TypedKit } from "./typed-kit.ts";

export interface Typed<Topology, App extends string> {
  /** Checks the names of queues and exchanges, at compile time only. */
  wrap<Inner extends Kit<Unchecked>>(kit: Inner): TypedKit<Topology, App, undefined, Inner>;
  /** Also types and validates each body, both published and consumed, by the schema of its routing key. */
  wrap<Inner extends Kit<Unchecked>, Given extends Schemas>(
    kit: Inner,
    schemas: Given,
  ): TypedKit<Topology, App, Given, Inner>;
}

/** Types a kit as one app of a topology: `typed<typeof topology, "billing">().wrap(await connect(), schemas)`. */
export function typed<Topology, App extends AppName<Topology>>(): Typed<Topology, App> {
  // A second call infers the other types, because one call cannot both be given some and infer the rest.
  return {
    wrap: (kit: Kit, schemas?: Schemas): never => (schemas ? withSchemas(kit, checked(schemas)) : kit) as never,
  };
}

type Handler = (input: Message | Message[], context: object) => unknown;
type Handlers = Record<string, Handler | undefined>;

function checked(schemas: Schemas): KeySchemas {
  for (const [key, schema] of Object.entries<Partial<Schemas[string]> | undefined>(schemas)) {
    if (typeof schema?.["~standard"]?.validate !== "function") {
      throw new TypeError(`The schema of ${JSON.stringify(key)} is not a Standard Schema`);
    }
  }
  return new Map(Object.entries(schemas));
}

function withSchemas(kit: Kit, schemas: KeySchemas): object {
  const validated = validating(schemas);
  const publish = kit.publish.bind(kit);

  // A handler's transaction tracks each check, so it cannot commit before a publish that the handler does not await.
  function add(tx: Transaction, ...message: Publishing): Promise<unknown> {
    const added = validated(kit.outbox.add.bind(kit.outbox, tx), ...message);
    return addTrackers.get(tx)?.track(added) ?? added;
  }

  function withValidation(context: object & { tx?: unknown; publish?: Send }): object {
    const [adds, send] = [addTrackers.get(context.tx as object), context.publish];
    // Without an outbox, the plain `publish` stays, and throws at once.
    if (adds && send) context.publish = (...message) => adds.track(validated(send, ...message));
    return context;
  }

  return overriding(kit, {
    publish: (...message: Publishing) => validated(publish, ...message),
    outbox: { add },
    consume: async (queue: string, options: BatchOptions, handlers: Handlers) =>
      kit.consume(queue, keyed(queue, options, handlers, schemas), (message, context) =>
        (handlers[message.routingKey] as Handler)(message, withValidation(context)),
      ),
    consumeBatch: async (queue: string, options: BatchOptions, handlers: Handlers) =>
      kit.consumeBatch(queue, keyed(queue, options, handlers, schemas), async (messages, context) => {
        const validatingContext = withValidation(context);
        for (const { routingKey, run } of runsOf(messages))
          await (handlers[routingKey] as Handler)(run, validatingContext);
      }),
  });
}

/** A view of `target` with some members replaced. Methods are bound to `target`, which may have private fields. */
function overriding(target: object, members: Record<string, unknown>): object {
  return new Proxy(target, {
    get(_, name): unknown {
      const own: unknown = Reflect.get(target, name);
      return entry(members, name as string) ?? (typeof own === "function" ? own.bind(target) : own);
    },
  });
}

/** Adds the schemas of the handled keys to a consumer's options. The consumer parks a message with any other key. */
function keyed(queue: string, options: BatchOptions, handlers: Handlers, schemas: KeySchemas): BatchOptions {
  const keys = Object.keys(handlers ?? {});
  if (keys.length === 0 || keys.some((key) => typeof handlers[key] !== "function")) {
    throw new TypeError(`The consumer of "${queue}" needs an object with a handler for each routing key`);
  }
  const unknown = keys.find((key) => !schemas.has(key));
  if (unknown !== undefined)
    throw new TypeError(`The routing key ${JSON.stringify(unknown)} has a handler but no schema`);
  if (options?.schema)
    throw new TypeError(`The consumer of "${queue}" takes its schemas from wrap(). Remove \`schema\``);
  return { ...options, keySchemas: new Map([...schemas].filter(([key]) => keys.includes(key))) };
}

/** Splits a batch wherever the routing key changes, so that its messages are handled in order. */
function runsOf(messages: Message[]): { routingKey: string; run: Message[] }[] {
  const runs: ReturnType<typeof runsOf> = [];
  for (const message of messages) {
    const last = runs.at(-1);
    if (last?.routingKey === message.routingKey) last.run.push(message);
    else runs.push({ routingKey: message.routingKey, run: [message] });
  }
  return runs;
}
