import { describe, expect, it } from "vitest";
import { compileFor } from "../../../topology/compile.ts";
import { compile, defineTopology } from "../../../topology/index.ts";

const objectsOf = (input: object) => compile(defineTopology({ vhost: "shop", ...input }));
const routes = (input: object) =>
  objectsOf(input).bindings.map((b) => `${b.source} -${b.routing_key}-> ${b.destination}`);
const queuesOf = (input: object) => Object.fromEntries(objectsOf(input).queues.map((q) => [q.name, q.arguments]));

// These names and arguments are stored on brokers and in Pulumi state: a change replaces users' queues.
describe("the compiled objects", () => {
  it("gives a dedup queue no dead-letter target, and delay and parked queues that cannot lose a message", () => {
    const input = { queues: { payments: { dedupe: true, retry: ["60s", "1m"] } } };
    expect(queuesOf(input)).toEqual({
      payments: { "x-queue-type": "classic", "x-message-deduplication": true },
      "payments.delay.1m": {
        "x-queue-type": "quorum",
        "x-delivery-limit": -1,
        "x-message-ttl": 60_000,
        "x-dead-letter-exchange": "payments.retry",
        "x-dead-letter-routing-key": "ready",
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",
      },
      "payments.parked": { "x-queue-type": "quorum", "x-delivery-limit": -1 },
    });
    expect(routes(input)).toEqual([
      "payments.retry -ready-> payments",
      "payments.retry -parked-> payments.parked",
      "payments.retry -delay.1m-> payments.delay.1m",
    ]);
  });

  it("parks what a quorum queue gives up on, and the rejects of a dedup queue that asks for it", () => {
    const queues = queuesOf({ queues: { a: { type: "quorum" }, b: { dedupe: true, keepRejects: true } } });
    expect(queues.a).toMatchObject({
      "x-dead-letter-routing-key": "parked",
      "x-dead-letter-strategy": "at-least-once",
    });
    expect(queues.b).toMatchObject({ "x-dead-letter-exchange": "b.retry", "x-dead-letter-routing-key": "parked" });
  });

  it("routes behind a dedup exchange, with the alternate exchange on the inner one", () => {
    const input = {
      exchanges: { tracking: { type: "topic", dedupe: { window: "10m", maxKeys: 500 } } },
      queues: { parcels: { plain: true, bind: { tracking: ["parcel.*", "parcel.*"] } } },
    };
    expect(objectsOf(input).exchanges.map(({ name, type, arguments: args }) => [name, type, args])).toEqual([
      ["tracking", "fanout", {}],
      ["tracking.dedupe.10m.500", "x-message-deduplication", { "x-cache-size": "500", "x-cache-ttl": "600000" }],
      ["tracking.routed", "topic", { "alternate-exchange": "oncemq.unroutable" }],
      ["oncemq.unroutable", "fanout", {}],
    ]);
    expect(routes(input)).toEqual([
      "tracking --> tracking.dedupe.10m.500",
      "tracking.dedupe.10m.500 --> tracking.routed",
      "tracking.routed -parcel.*-> parcels",
      "oncemq.unroutable --> oncemq.unroutable",
    ]);
  });

  it("refuses publishes at a length limit, and lets raw arguments win", () => {
    const queues = queuesOf({ queues: { a: { maxLength: 5 }, b: { maxLength: 5, arguments: { "x-max-length": 9 } } } });
    expect(queues.a).toMatchObject({ "x-max-length": 5, "x-overflow": "reject-publish" });
    expect(queues.b).toMatchObject({ "x-max-length": 9 });
  });

  it("gives an ordered queue one active consumer and, if quorum, a finite delivery limit", () => {
    const ordered = { type: "quorum", ordered: true };
    const queues = queuesOf({
      queues: {
        classic: { ordered: true },
        quorum: ordered,
        own: { ...ordered, arguments: { "x-delivery-limit": 50 } },
        plain: { ...ordered, plain: true },
      },
    });
    expect(queues.classic).toMatchObject({ "x-single-active-consumer": true });
    expect(queues.classic).not.toHaveProperty("x-delivery-limit");
    expect(queues.quorum).toMatchObject({ "x-single-active-consumer": true, "x-delivery-limit": 1_000_000 });
    expect(queues.own).toMatchObject({ "x-delivery-limit": 50 });
    expect(queues.plain).toEqual({ "x-queue-type": "quorum", "x-single-active-consumer": true });
  });

  it("has no negative delivery limit on RabbitMQ 3, where the first return would exceed it", () => {
    const topology = defineTopology({
      vhost: "shop",
      exchanges: { x: { type: "topic" } },
      queues: { a: { retry: ["1s"] } },
    });
    const limits = (version: string) =>
      compileFor(topology, version).queues.flatMap((q) => q.arguments["x-delivery-limit"] ?? []);
    expect(limits("3.13.7")).toEqual([1_000_000, 1_000_000, 1_000_000]);
    expect(limits("4.0.1")).toEqual([-1, -1, -1]);
  });

  it("lets a publisher probe the queues of a route that deduplicates, but never reach an exchange by that", () => {
    const fanout = { type: "fanout" };
    const { configure, write, read } = objectsOf({
      exchanges: { a: fanout, b: { ...fanout, dedupe: { window: "1m", maxKeys: 10 } }, c: fanout, twin: fanout },
      queues: {
        dedup: { dedupe: true, bind: { a: "" } },
        beside: { bind: { a: "" } },
        twin: { bind: { a: "" } },
        behind: { bind: { b: "" } },
        plain: { bind: { c: "" } },
      },
      apps: { app: { publishes: ["a", "b", "c"] } },
    }).permissions[0]!;
    const names = ["dedup", "beside", "twin", "behind", "plain", "oncemq.unroutable"];
    const allowed = (pattern: string) => names.filter((name) => new RegExp(pattern).test(name));
    expect([configure, write, read].map(allowed)).toEqual([[], ["dedup", "beside", "behind"], []]);
  });

  it("permits an app its own names as text, and nothing that merely resembles them", () => {
    const { user, configure, write, read } = objectsOf({
      exchanges: { "a.b|.*": { type: "topic" } },
      queues: { "q(1)+": {} },
      apps: { app: { publishes: ["a.b|.*"], consumes: ["q(1)+"] } },
    }).permissions[0]!;
    const names = ["a.b|.*", "a.b", "axb", "q(1)+", "q1", "q(1)+.retry", "q(1)+.parked", "amq.default"];
    const allowed = (pattern: string) => names.filter((name) => new RegExp(pattern).test(name));
    expect(user).toBe("shop.app");
    expect([configure, write, read].map(allowed)).toEqual([[], ["a.b|.*", "q(1)+.retry"], ["q(1)+"]]);
  });
});
