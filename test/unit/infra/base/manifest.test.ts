import { expect, it } from "vitest";
import { manifest } from "../../../../infra/base/manifest.ts";
import { compile, defineTopology } from "../../../../topology/index.ts";

const topologyOf = (input: object) => defineTopology({ vhost: "shop", ...input });

it("takes a queue's limits from its arguments and from the topology's policies", () => {
  const { queues } = manifest(
    topologyOf({
      queues: {
        free: { type: "quorum", arguments: { "x-single-active-consumer": true } },
        capped: { dedupe: true },
        ordered: { type: "quorum", ordered: true, arguments: { "x-consumer-timeout": 90_000 } },
        endless: { type: "quorum", arguments: { "x-delivery-limit": -5 } },
      },
      policies: {
        cap: { pattern: "^capped$", definition: { "max-length-bytes": 3 } },
        strict: { pattern: "^ordered$", definition: { "delivery-limit": 7, "consumer-timeout": 60_000 } },
      },
    }),
    "bundled",
  );
  expect(Object.keys(queues.free!)).toEqual(["type", "dedupe", "bounded", "retry"]);
  expect([queues.free!.bounded, queues.capped!.bounded]).toEqual([false, true]);
  expect(queues.ordered).toMatchObject({ ordered: true, deliveryLimit: 7, consumerTimeoutMs: 60_000 });
  expect(queues.endless!.deliveryLimit).toBe(-1);
});

it("tells only an app with an outbox about it", () => {
  const topology = topologyOf({
    exchanges: { orders: { type: "topic" }, other: { type: "topic" } },
    apps: { checkout: { publishes: ["orders"], outbox: true }, shop: { publishes: ["orders"] } },
  });
  expect(manifest(topology, "bundled", "checkout")).toMatchObject({ outbox: true, publishes: ["orders"] });
  for (const app of ["shop", undefined]) {
    expect(Object.keys(manifest(topology, "bundled", app))).toEqual(["version", "plugin", "exchanges", "queues"]);
  }
});

it("counts other people's policies, an operator's, and those that only may apply", () => {
  const topology = topologyOf({ queues: { payments: { dedupe: true } } });
  const policy = (pattern: string, definition: object, priority = 0) => ({
    vhost: "shop",
    name: pattern,
    pattern,
    "apply-to": "queues",
    priority,
    definition,
  });
  const bounded = (policies: any[], operatorPolicies: any[] = []) =>
    manifest(topology, "bundled", undefined, { policies, operatorPolicies }).queues.payments!.bounded;
  const [limit, harmless] = [{ "max-length": 3 }, { expires: 1000 }];
  expect({
    policy: bounded([policy("^pay", limit)]),
    operator: bounded([policy("^pay", harmless, 9)], [policy("", limit)]),
    tied: bounded([policy("^pay", harmless), policy("ments$", limit)]),
    pcre: bounded([policy("\\Apay", limit)]),
    elsewhere: bounded([policy("^other", limit)]),
    outranked: bounded([policy("^pay", harmless, 1), policy("\\Apay", limit), policy("", limit)]),
  }).toEqual({ policy: true, operator: true, tied: true, pcre: true, elsewhere: false, outranked: false });
});

it("shows a gate as its quorum queue, and lets a publisher probe that queue beside a dedup queue", () => {
  const topology = topologyOf({
    exchanges: { orders: { type: "fanout", unroutable: "return" } },
    queues: {
      gated: { type: "quorum", dedupe: { window: "1h", maxKeys: 5 }, maxLength: 9, bind: { orders: "" } },
      classic: { dedupe: true, bind: { orders: "" } },
    },
    apps: { shop: { publishes: ["orders"] } },
  });
  const { exchanges, queues } = manifest(topology, "bundled", "shop");
  expect(exchanges.orders!.bindings.map(({ name }) => name)).toEqual(["gated", "classic"]);
  // A kit that knows no gates reads `dedupe` as "nacks a duplicate".
  expect(queues.gated).toEqual({ type: "quorum", dedupe: false, gated: true, bounded: true });
  expect(compile(topology).permissions[0]!.write).toBe("^(classic|gated|orders)$");
});
