// The topology of docs/types.md.
import { defineTopology } from "oncemq/topology";

export default defineTopology({
  vhost: "shop",
  exchanges: { orders: { type: "topic" }, invoices: { type: "topic" } },
  queues: {
    payments: { bind: { orders: ["order.paid", "order.refunded"] }, retry: ["1s", "1m"] },
    mail: { bind: { invoices: "invoice.issued" } },
  },
  apps: { billing: { consumes: ["payments"], publishes: ["invoices"], outbox: true } },
});
