import { loadPromClient, type Registry } from "../core/peers.ts";
import { endsWithin } from "../core/timing.ts";
import type { Outbox } from "../outbox/outbox.ts";
import type { OutboxStats, OutboxTable } from "../stores/outbox-table.ts";

/** A scrape waits this long for the database, and then reports the last values. */
const SCRAPE_WAIT_MS = 1000;
/** Counting a large backlog takes time, so an answer is reused for this many times as long as it took. */
const REUSE_FACTOR = 50;
const MAX_REUSE_MS = 30_000;

interface Reading {
  stats?: OutboxStats;
  freshUntil: number;
  done?: Promise<void>;
}

const outboxesOf = new WeakMap<object, Set<Outbox>>();
/** By store, so that two kits on one pool count its rows once. */
const readings = new WeakMap<object, Reading>();

function read(table: OutboxTable): Reading {
  const reading = readings.get(table.store) ?? { freshUntil: 0 };
  readings.set(table.store, reading);
  const started = performance.now();
  if (started < reading.freshUntil) return reading;
  reading.freshUntil = Infinity;
  reading.done = table.stats().then(
    (stats) => {
      const readAt = performance.now();
      const freshUntil = readAt + Math.min((readAt - started) * REUSE_FACTOR, MAX_REUSE_MS);
      Object.assign(reading, { stats, freshUntil });
    },
    // The relay reports the outage.
    () => void (reading.freshUntil = 0),
  );
  return reading;
}

/** Registers the outbox's gauges, which read the table when they are scraped. Alert rules depend on their names. */
export async function registerOutboxMetrics(outbox: Outbox, given?: Registry): Promise<void> {
  const { Gauge, register } = await loadPromClient();
  const registry = given ?? register;
  const outboxes = outboxesOf.get(registry) ?? new Set();
  outboxesOf.set(registry, outboxes.add(outbox));

  const readAll = async (): Promise<OutboxStats[]> => {
    for (const each of outboxes) if (each.closed) outboxes.delete(each);
    const relays = [...outboxes].flatMap(({ relays }) => relays).filter(({ optional }) => !optional);
    const all = [...new Set(relays.map(({ table }) => read(table)))];
    await endsWithin(SCRAPE_WAIT_MS, Promise.all(all.flatMap(({ done }) => done ?? [])));
    return all.flatMap(({ stats }) => stats ?? []);
  };
  const gauge = (name: string, help: string, valueOf: (all: OutboxStats[]) => number): void => {
    if (registry.getSingleMetric(name)) return;
    const metric: { set(value: number): void } = new Gauge({
      name,
      help,
      registers: [registry],
      collect: async () => metric.set(valueOf(await readAll())),
    });
  };
  gauge("oncemq_outbox_backlog", "Rows in the outbox", (all) => all.reduce((sum, { backlog }) => sum + backlog, 0));
  gauge("oncemq_outbox_failed", "Outbox rows that cannot be sent", (all) =>
    all.reduce((sum, { failed }) => sum + failed, 0),
  );
  gauge("oncemq_outbox_oldest_seconds", "For how long the oldest outbox row that has not failed has been due", (all) =>
    Math.max(0, ...all.map(({ oldestSeconds }) => oldestSeconds)),
  );
}
