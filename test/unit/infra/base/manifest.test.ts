import { expect, it } from "vitest";
import { manifest } from "../../../../infra/base/manifest.ts";
import { defineTopology } from "../../../../topology/index.ts";

const topologyOf = (input: object) => defineTopology({ vhost: "shop", ...input });

it("takes a queue's limits from its arguments and from the topology's policies", () => {
  const { queues } = manifest(
    topologyOf({
      queues: {
        free: { type: "quorum" },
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
