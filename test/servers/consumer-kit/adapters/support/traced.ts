/** A traced service. It prints its spans, and the span that each handler found active, as one JSON object. */
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { trace } from "@opentelemetry/api";
import { AmqplibInstrumentation } from "@opentelemetry/instrumentation-amqplib";
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";

const [single, batched, instrumented] = process.argv.slice(2) as [string, string, string];
const exporter = new InMemorySpanExporter();
const provider = new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] });
provider.register();
if (instrumented === "true") new AmqplibInstrumentation().setTracerProvider(provider);
const { connect, inbox, redisGuard } = await import("../../../../../consumer-kit/index.ts");

const kit = await connect();
const published: Record<string, string> = {};
const handled: [string, string | undefined][] = [];
const active = () => trace.getActiveSpan()?.spanContext().traceId;
const inNewTrace = (id: string, work: () => Promise<unknown>) =>
  trace.getTracer("test").startActiveSpan("request", { root: true }, () => ((published[id] ??= active()!), work()));
const publish = (exchange: string, messageId: string) =>
  inNewTrace(messageId, () => kit.publish(exchange, "go", {}, { messageId }));

let settled = 0;
kit.on("outcome", ({ status }) => status !== "busy" && settled++);
const until = async (count: number) => {
  while (settled < count) await once(kit, "outcome");
};

// These wait for the channel to open, so amqplib gets all of them in the context of the first.
await Promise.all(Array.from({ length: 200 }, (_, i) => publish(single, `m${i}`)));
await Promise.all(["fails", "m0"].map((id) => publish(single, id)));
await Promise.all(["b0", "b1", "b2"].map((id) => publish(batched, id)));

let waiting = 0;
let release: () => void;
const together = new Promise<void>((resolve) => (release = resolve));
await kit.consume(single, { guard: redisGuard(), prefetch: 300 }, async ({ messageId, attempt }) => {
  if (++waiting === 200) release();
  await together;
  await sleep(1);
  handled.push([messageId!, active()]);
  if (messageId === "fails" && attempt === 1) JSON.parse("secret");
});
await kit.consumeBatch(batched, { guard: inbox() }, () => {});
// Besides these, the test has sent one message as another client, and "fails" is settled twice.
await until(202 + 3 + 2);
await kit.close();

const spans = exporter.getFinishedSpans().map((span) => ({
  scope: span.instrumentationScope.name,
  name: span.name,
  kind: span.kind,
  status: span.status,
  attributes: span.attributes,
  traceId: span.spanContext().traceId,
  spanId: span.spanContext().spanId,
  parentId: span.parentSpanContext?.spanId,
  links: span.links.map((link) => link.context.traceId),
}));
console.log(JSON.stringify({ published, handled, spans }));
