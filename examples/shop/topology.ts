import { defineTopology } from "oncemq/topology";

export default defineTopology({
  vhost: "shop",
  exchanges: { orders: { type: "topic" }, invoices: { type: "topic" } },
  queues: {
    payments: { type: "quorum", ordered: true, bind: { orders: "order.placed" }, retry: ["1s", "10s"] },
    shipments: { type: "quorum", ordered: true, bind: { invoices: "invoice.issued" }, retry: ["1s", "10s"] },
  },
  apps: {
    checkout: { publishes: ["orders"], outbox: true },
    billing: { consumes: ["payments"], publishes: ["invoices"], outbox: true },
    shipping: { consumes: ["shipments"] },
  },
});
