import { SpanKind, SpanStatusCode } from "@opentelemetry/api";
import { expect, test } from "vitest";
import { uniqueName } from "../../../support/servers.ts";
import { runScript } from "../support/processes.ts";
import { openStack } from "../support/stack.ts";

const { deploy, withChannel } = await openStack();
const FOREIGN = "4bf92f3577b34da6a3ce929d0e0e4736";

test.each([false, true])(
  "handlers run in their publishers' traces (amqplib instrumented: %s)",
  async (instrumented) => {
    const [single, batched] = [uniqueName("single"), uniqueName("batched")];
    const { env } = await deploy({
      exchanges: { [single]: { type: "fanout" }, [batched]: { type: "fanout" } },
      queues: { [single]: { bind: { [single]: "" }, retry: ["20ms"] }, [batched]: { bind: { [batched]: "" } } },
    });
    await withChannel(async (channel) => {
      const headers = { traceparent: Buffer.from(`00-${FOREIGN}-00f067aa0ba902b7-01`) };
      channel.publish(single, "", Buffer.from("{}"), { messageId: "foreign", headers });
      await channel.waitForConfirms();
    });

    const script = new URL("support/traced.ts", import.meta.url);
    const { lines, ended } = runScript(script, env, single, batched, String(instrumented));
    expect(await ended).toBe(0);
    const { published, handled, spans } = JSON.parse(lines[0]!);
    const traces = { ...published, foreign: FOREIGN };
    const ours = spans.filter(({ scope }: any) => scope === "oncemq");
    const processing = (id: string) =>
      ours.filter((span: any) => span.kind === SpanKind.CONSUMER && span.attributes["messaging.message.id"] === id);

    expect(spans.length > ours.length).toBe(instrumented);
    expect(handled).toHaveLength(203);
    expect(handled.filter(([id, trace]: string[]) => id !== "m0" && trace !== traces[id!])).toEqual([]);

    const sent = ours.find((span: any) => span.traceId === traces.m1 && span.kind === SpanKind.PRODUCER);
    expect(sent).toMatchObject({ name: `publish ${single}`, attributes: { "messaging.operation.type": "send" } });
    expect(processing("m1")).toMatchObject([
      {
        name: `process ${single}`,
        parentId: sent.spanId,
        attributes: {
          "messaging.system": "rabbitmq",
          "messaging.destination.name": single,
          "oncemq.outcome": "processed",
        },
      },
    ]);
    expect(
      processing("m0")
        .map((span: any) => span.attributes["oncemq.layer"] ?? "none")
        .sort(),
    ).toEqual(["none", "redis"]);
    expect(processing("fails")).toMatchObject([
      {
        attributes: { "oncemq.outcome": "retried", "error.type": "handler-error" },
        status: { code: SpanStatusCode.ERROR },
      },
      { attributes: { "oncemq.outcome": "processed", "oncemq.attempt": 2 } },
    ]);
    expect(lines[0]).not.toContain("secret");

    const batches = ours.filter((span: any) => "messaging.batch.message_count" in span.attributes);
    expect(batches.flatMap((span: any) => span.links).sort()).toEqual([traces.b0, traces.b1, traces.b2].sort());
  },
);
