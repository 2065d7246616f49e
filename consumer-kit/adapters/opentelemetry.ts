import type * as Api from "@opentelemetry/api";
import type { Message as Delivery } from "amqplib";
import { PublishError, toError } from "../core/errors.ts";
import type { Outcome, PublishResult } from "../core/events.ts";
import { failedAttempts, type Headers, originOf } from "../core/headers.ts";
import type { Interceptor } from "../core/interceptor.ts";
import { redact } from "../core/redact.ts";

/** Other clients send a header as bytes, or with capitals. */
const HEADER_GETTER: Api.TextMapGetter<Headers> = {
  keys: (headers) => Object.keys(headers),
  get(headers, key) {
    const value = headers[key] ?? headers[Object.keys(headers).find((name) => name.toLowerCase() === key) ?? key];
    return typeof value === "string" || Buffer.isBuffer(value) ? value.toString() : undefined;
  },
};

const operation = (type: "send" | "create" | "process", destination: string): Api.Attributes => ({
  "messaging.system": "rabbitmq",
  "messaging.operation.name": type === "send" ? "publish" : type,
  "messaging.operation.type": type,
  "messaging.destination.name": destination,
});

/** Makes spans by OpenTelemetry's semantic conventions for messaging. */
export function tracing(api: typeof Api): Interceptor {
  const { context, propagation, trace, ROOT_CONTEXT, SpanKind, SpanStatusCode } = api;
  const tracer = trace.getTracer("oncemq");
  const suppressed = ROOT_CONTEXT.setValue(
    api.createContextKey("OpenTelemetry SDK Context Key SUPPRESS_TRACING"),
    true,
  );
  /** For each delivery that has a span, the context in which that span is active. */
  const contexts = new WeakMap<Delivery, Api.Context>();

  const senderOf = ({ properties }: Delivery): Api.Context =>
    propagation.extract(ROOT_CONTEXT, properties.headers ?? {}, HEADER_GETTER);
  const linksTo = (senders: Api.Context[]): Api.Link[] =>
    senders.flatMap((sender) => trace.getSpanContext(sender) ?? []).map((context) => ({ context }));

  function contextOf(queue: string, delivery: Delivery): Api.Context {
    const known = contexts.get(delivery);
    if (known) return known;
    const sender = senderOf(delivery);
    const attributes = {
      ...operation("process", queue),
      "messaging.message.id": delivery.properties.messageId as string | undefined,
      "messaging.message.conversation_id": delivery.properties.correlationId as string | undefined,
      "messaging.rabbitmq.destination.routing_key": originOf(delivery).routingKey,
      "messaging.rabbitmq.message.delivery_tag": delivery.fields.deliveryTag,
      "oncemq.attempt": failedAttempts(delivery) + 1,
    };
    const options = { kind: SpanKind.CONSUMER, attributes, links: linksTo([sender]) };
    const active = trace.setSpan(sender, tracer.startSpan(`process ${queue}`, options, sender));
    contexts.set(delivery, active);
    return active;
  }

  function setError(span: Api.Span, type: string, error: Error): void {
    span.setAttribute("error.type", type).setStatus({ code: SpanStatusCode.ERROR, message: redact(error) });
  }

  function setOutcome(span: Api.Span, outcome: Outcome | PublishResult): void {
    span.setAttribute("oncemq.outcome", outcome.status);
    if ("layer" in outcome) span.setAttribute("oncemq.layer", outcome.layer);
    if ("error" in outcome) setError(span, outcome.reason, outcome.error);
  }

  return {
    settled(queue, delivery, outcome) {
      // A delivery that went back to its queue without a pass through the guards needs no span.
      const span = (outcome ?? contexts.has(delivery)) && trace.getSpan(contextOf(queue, delivery));
      if (!span) return;
      if (outcome) setOutcome(span, outcome);
      else span.setAttribute("oncemq.outcome", "requeued");
      span.end();
    },

    pass({ queue, deliveries, batch }, next) {
      if (!batch) return context.with(contextOf(queue, deliveries[0] as Delivery), next);
      for (const delivery of deliveries) contextOf(queue, delivery);
      const attributes = { ...operation("process", queue), "messaging.batch.message_count": deliveries.length };
      const options = { kind: SpanKind.CONSUMER, attributes, links: linksTo(deliveries.map(senderOf)) };
      return tracer.startActiveSpan(`process ${queue}`, options, ROOT_CONTEXT, (span) =>
        next().finally(() => span.end()),
      );
    },

    publish({ exchange, routingKey, headers, outbox }, next) {
      const destination = exchange || "amq.default";
      const attributes = {
        ...operation(outbox ? "create" : "send", destination),
        "messaging.rabbitmq.destination.routing_key": routingKey,
      };
      const name = `${outbox ? "create" : "publish"} ${destination}`;
      // A caller with no span of its own may pass on the trace of a message that it received.
      const parent = trace.getSpan(context.active())
        ? context.active()
        : propagation.extract(context.active(), headers, HEADER_GETTER);
      return tracer.startActiveSpan(name, { kind: SpanKind.PRODUCER, attributes }, parent, async (span) => {
        propagation.inject(trace.setSpan(parent, span), headers);
        try {
          const result = (await next()) as Partial<PublishResult> | undefined;
          if (result?.messageId) span.setAttribute("messaging.message.id", result.messageId);
          if (result?.status) setOutcome(span, result as PublishResult);
        } catch (thrown) {
          const error = toError(thrown);
          setError(span, error instanceof PublishError ? error.code : error.name, error);
          throw thrown;
        } finally {
          span.end();
        }
      });
    },

    // The amqplib instrumentation would replace the message's trace with whichever is active when its turn comes.
    write: (publish) => context.with(suppressed, publish),
  };
}
