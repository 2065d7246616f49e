import { defineTopology } from "oncemq/topology";

export default defineTopology({
  vhost: "shop",
  exchanges: {
    orders: { type: "topic" },
  },
  queues: {
    payments: { dedupe: true, bind: { orders: "order.paid" }, retry: ["1s", "10s", "1m"] },
  },
  apps: {
    checkout: { publishes: ["orders"] },
    billing: { consumes: ["payments"] },
  },
});
