// What is stored in brokers, Redis and MySQL outlives the code. A change to a value here forgets keys or strands messages.
import { readFileSync } from "node:fs";
import { describe, expect, test, vi } from "vitest";
import { failedCopyOf, replayCopyOf } from "../../../consumer-kit/broker/copies.ts";
import { failedAttempts } from "../../../consumer-kit/core/headers.ts";
import { fingerprint, INBOX_TABLE_SQL } from "../../../consumer-kit/index.ts";
import { readKey } from "../../../consumer-kit/core/keys.ts";
import * as records from "../../../consumer-kit/core/records.ts";
import { delivery, message } from "./messages.ts";

test("a key's text", () => {
  const keys = ["a ", 42, -7n, ["tenant", 42], ['a"b']];
  expect(keys.map((key) => readKey(message(), () => key))).toEqual(["a ", "42", "-7", '["tenant","42"]', '["a\\"b"]']);
  expect(records.consumerName("shop", "payments")).toBe("shop/payments");
});

test("the inbox's id and payload hash", () => {
  expect(records.inboxId("shop/payments", "pay-1")).toBe(
    "20130a3448075117b3f1f792f458488c4f7817659b96544e8c7891861be2da4c",
  );
  expect(records.inboxId("café/queu", "Zoë ")).toBe("ebe88c0a9f78fbfb01ed373e3f4e2778e294fe77ccd6b5f8ab76997b5ed33767");
  expect(records.payloadHash(Buffer.from('{"n":1}'))).toBe(
    "2bfd14f43d17fc7cea24e0917a8879b4b2f880b8baeec1b9d90fbaad655e71bd",
  );
});

test("the inbox's table", () => {
  expect(INBOX_TABLE_SQL).toBe(`CREATE TABLE IF NOT EXISTS oncemq_inbox (
  id BINARY(32) NOT NULL PRIMARY KEY,
  payload_hash BINARY(32) NULL,
  processed_at DATETIME(3) NOT NULL DEFAULT (UTC_TIMESTAMP(3)),
  expires_at DATETIME NOT NULL DEFAULT (UTC_TIMESTAMP() + INTERVAL 7 DAY),
  KEY by_expiry (expires_at)
) ENGINE=InnoDB`);
  expect(readFileSync(new URL("../../../docs/other-languages.md", import.meta.url), "utf8")).toContain(INBOX_TABLE_SQL);
});

test("Redis's keys and records", () => {
  expect(records.redisKey("shop/payments", "pay-1")).toBe(
    "oncemq:shop/payments:DaMXTEQaNsgMLs9LCfx_pBzhLuZDPZbbNwndOwpTJas",
  );
  expect(records.lockKey("orders", "order-7")).toBe("oncemq-lock:orders:34z4AifsMjeSLfDs2IOFxUbkoxvbgSewM_AebyHxdd8");
  expect(records.FENCE_KEY).toBe("oncemq-fence");
  expect(["p:owner", "c:", "c:ab12"].map(records.parseRedisRecord)).toEqual([
    { state: "processing", owner: "owner" },
    { state: "completed" },
    { state: "completed", payloadHash: "ab12" },
  ]);
});

test("the broker key, which is hashed past 255 bytes", () => {
  expect(records.brokerKey("orders", "order.paid", "pay-1")).toBe("6:orders:10:order.paid:pay-1");
  expect(records.brokerKey("orders", "k", "x".repeat(242))).toBe(`6:orders:1:k:${"x".repeat(242)}`);
  expect(records.brokerKey("orders", "k", "x".repeat(243))).toBe(
    "sha256:2f2239a30117f4d4f75fefa0584d27a2baf67f21ef17e89c0034b82887b569a6",
  );
});

describe("the fingerprint", () => {
  const BARE = "1b1fbaec2e5875e4bca6b20af073ea8ba3f6b184e5627f97c4495a21b297306b";

  test("covers the routing key, the type, the sorted headers and the body", () => {
    const headers = { tenant: "é", a: { y: [1, Buffer.from([255])], x: true } };
    expect(fingerprint()(message())).toBe(BARE);
    expect(fingerprint()(message({ type: "Paid", headers }))).toBe(
      "2154117954e745343a31d037337f20a706df3c7875d3a3928963ceb9708aa437",
    );
  });

  test("leaves out the headers of redelivery, retry and tracing", () => {
    const names = `x-death x-first-death-queue x-last-death-reason x-delivery-count x-acquired-count x-oncemq-attempts
      x-deduplication-header x-cache-ttl CC BCC traceparent tracestate baggage b3 X-B3-TraceId uber-trace-id uberctx-a
      ot-tracer-spanid ot-baggage-a sw8 newrelic x-datadog-trace-id dd-pathway-ctx sentry-trace elastic-apm-traceparent
      X-Amzn-Trace-Id x-cloud-trace-context Diagnostic-Id x-request-id x-dynatrace x-instana-t x-exception-message
      spring_listener_return_correlation spring_returned_message_correlation x-original-exchange retry_count retry-count
      x-retry-count x-received-from x-shovelled x-routed-by x-opt-a x-stream-offset timestamp_in_ms mine`.split(/\s+/);
    const headers = Object.fromEntries(names.map((name) => [name, 1]));
    expect(fingerprint({ ignoreHeaders: ["mine"] })(message({ headers, messageId: "a", timestamp: 1 }))).toBe(BARE);
    expect(fingerprint()(message({ headers }))).not.toBe(BARE);
  });
});

test("the headers of a retried or parked copy, and of its replay", ({ onTestFinished }) => {
  vi.setSystemTime("2030-01-02T03:04:05.006Z");
  onTestFinished(() => void vi.useRealTimers());
  const headers = { tenant: "t", "x-oncemq-attempts": 2, "x-deduplication-header": "k", CC: ["q"], "x-death": [] };
  const original = delivery({ messageId: "a", userId: "u", expiration: "5", headers });
  const origin = { tenant: "t", "x-oncemq-exchange": "orders", "x-oncemq-routing-key": "order.paid" };
  const { options } = failedCopyOf(original, "handler-error", new Error("e".repeat(1001)));
  expect(options).toEqual({
    messageId: "a",
    persistent: true,
    mandatory: true,
    headers: {
      ...origin,
      "x-oncemq-attempts": 3,
      "x-oncemq-copy-of": "3cdc155005cd73e3",
      "x-oncemq-reason": "handler-error",
      "x-oncemq-error": "e".repeat(1000),
      "x-oncemq-failed-at": "2030-01-02T03:04:05.006Z",
    },
  });
  expect(failedAttempts(delivery(options))).toBe(3);
  expect(replayCopyOf(delivery(options)).options.headers).toEqual(origin);
});
