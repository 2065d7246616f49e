import { defineTopology } from "oncemq/topology";

export default defineTopology({
  vhost: "shop",
  exchanges: { orders: { type: "topic" }, invoices: { type: "topic" } },
  queues: {
    payments: { bind: { orders: "order.paid" }, retry: ["1s"] },
    mail: { bind: { invoices: "invoice.issued" } },
  },
  apps: {
    // Nest's own ClientRMQ, which always declares its exchange.
    checkout: { publishes: ["orders"], declares: true },
    // Nest with the kit: billing.ts.
    billing: { consumes: ["payments"], publishes: ["invoices"] },
    // Nest's own RabbitMQ microservice, with `noAssert`.
    mailer: { consumes: ["mail"] },
  },
});
