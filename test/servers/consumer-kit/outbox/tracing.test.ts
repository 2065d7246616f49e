import { trace } from "@opentelemetry/api";
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";
import { expect, test } from "vitest";
import { inbox } from "../../../../consumer-kit/index.ts";
import { message, openOutboxStack } from "./support.ts";

const exporter = new InMemorySpanExporter();
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
const { databases, line, take } = await openOutboxStack();

test("a trace and a middleware's header continue through two outboxes, whichever process relays", async () => {
  const db = databases[0]!;
  const [first, next] = [await line(), await line()];
  const calls: unknown[] = [];
  const publish = (call: any, send: () => Promise<unknown>) => {
    calls.push([call.exchange, call.outbox]);
    call.headers.tenant = "acme";
    return send();
  };
  const { kit, commit } = await db.service(first, { relay: false, middleware: [{ publish }] });
  await db.service(first, { middleware: [{ publish }] });
  await kit.consume(first.name, { guard: inbox() }, (_: unknown, context: any) => context.publish(next.name, "go", {}));
  await trace.getTracer("test").startActiveSpan("request", async (span) => {
    await commit(message(first.name, "a"));
    span.end();
  });

  const { headers } = (await take(next.name))[0]!.properties;
  await kit.settled(1);
  const [, traceId, spanId] = headers!.traceparent.split("-");
  const spans = exporter.getFinishedSpans().filter((span) => span.spanContext().traceId === traceId);
  const lineage = (id?: string): string[] => {
    const span = spans.find((each) => each.spanContext().spanId === id);
    return span ? [...lineage(span.parentSpanContext?.spanId), span.name] : [];
  };
  expect(lineage(spanId)).toEqual(["request", `create ${first.name}`, `process ${first.name}`, `create ${next.name}`]);
  expect(headers!.tenant).toBe("acme");
  expect(calls).toEqual([first, next].map(({ name }) => [name, true]));
});
