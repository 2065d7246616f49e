import type { EventEmitter } from "node:events";
import type { KitEvents } from "../core/events.ts";
import { loadPromClient, type Registry } from "../core/peers.ts";

const HANDLER_BUCKETS = [0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60];

/** Turns a kit's events into Prometheus metrics. Alert rules depend on these names. */
export async function registerMetrics(kit: EventEmitter<KitEvents>, given?: Registry): Promise<void> {
  const { Counter, Gauge, Histogram, register } = await loadPromClient();
  const registry = given ?? register;
  // Several kits in one process add to the same series.
  const metric = <M>(kind: new (config: never) => M, name: string, help: string, labelNames: string[], more = {}): M =>
    (registry.getSingleMetric(name) as M | undefined) ??
    new kind({ name, help, labelNames, registers: [registry], ...more } as never);

  const messages = metric(Counter, "oncemq_messages_total", "Deliveries by outcome, and the layer that stopped them", [
    "queue",
    "status",
    "layer",
  ]);
  const retries = metric(Counter, "oncemq_retries_total", "Messages sent to a delay queue", ["queue"]);
  const parked = metric(Counter, "oncemq_parked_total", "Messages sent to the parked queue", ["queue"]);
  const leases = metric(Counter, "oncemq_leases_lost_total", "Claims and locks that expired while their handler ran", [
    "queue",
  ]);
  const storeErrors = metric(Counter, "oncemq_store_errors_total", "Failed calls to a store", ["queue", "store"]);
  const published = metric(Counter, "oncemq_published_total", "Publishes by result or error code", [
    "exchange",
    "status",
  ]);
  const subscribed = metric(Gauge, "oncemq_subscribed", "1 while the consumer is subscribed", ["queue"]);
  const stalls = metric(Gauge, "oncemq_stalled", "1 while the consumer holds messages and finishes none", ["queue"]);
  const handlerTime = metric(Histogram, "oncemq_handler_seconds", "Time in the handler", ["queue"], {
    buckets: HANDLER_BUCKETS,
  });

  kit.on("subscription", ({ queue, active }) => {
    subscribed.set({ queue }, Number(active));
    stalls.inc({ queue }, 0);
    // A series that first appears at 1 shows no increase, so the first event would raise no alert.
    for (const counter of [retries, parked, leases]) counter.inc({ queue }, 0);
    for (const store of ["redis", "mysql"]) storeErrors.inc({ queue, store }, 0);
  });
  kit.on("outcome", (event) => {
    const { queue, status } = event;
    messages.inc({ queue, status, layer: "layer" in event ? event.layer : "handler" });
    if (status === "retried") retries.inc({ queue });
    if (status === "parked") parked.inc({ queue });
  });
  kit.on("handled", ({ queue, durationMs }) => handlerTime.observe({ queue }, durationMs / 1000));
  kit.on("stall", ({ queue, stalled }) => stalls.set({ queue }, Number(stalled)));
  kit.on("leaseLost", ({ queue }) => leases.inc({ queue }));
  kit.on("storeError", ({ queue, error }) => storeErrors.inc({ queue, store: error.store }));
  kit.on("published", ({ exchange, status }) => published.inc({ exchange, status }));
  kit.on("publishFailed", ({ exchange, error }) => published.inc({ exchange, status: error.code }));
}
