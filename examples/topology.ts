import { defineTopology } from "oncemq/topology";

export default defineTopology({
  vhost: "shop",
  exchanges: {
    orders: { type: "topic" },
    tracking: { type: "topic", dedupe: { window: "10m", maxKeys: 500_000 } },
    accounts: { type: "topic" },
    logs: { type: "fanout" },
  },
  queues: {
    payments: { dedupe: true, bind: { orders: "order.paid" }, retry: ["1s", "10s", "1m"] },
    shipments: { type: "quorum", bind: { tracking: "parcel.*" }, retry: ["1s", "5s"] },
    signups: { dedupe: true, bind: { accounts: "user.signed-up" }, retry: ["5s"] },
    audit: { bind: { logs: "" } },
  },
  apps: {
    checkout: { publishes: ["orders", "tracking", "accounts", "logs"] },
    billing: { consumes: ["payments"] },
    shipping: { consumes: ["shipments"] },
    members: { consumes: ["signups"] },
    auditing: { consumes: ["audit"] },
  },
});
