import { z } from "zod";
import type { BrokerObjects, Policy } from "../topology/broker-objects.ts";
import { compileFor } from "../topology/compile.ts";
import { dedupeExchange, gate as gateName } from "../topology/names.ts";
import type { Topology } from "../topology/schema.ts";
import type { Severity, Subject } from "./finding.ts";

export const brokerSchema = z.object({
  /** RabbitMQ's version, such as "4.2.5" or "4". */
  version: z.string().regex(/^\d/, 'Must be a version such as "4.2.5"').optional(),
  /** The deduplication plugin. Left out, the rules assume the weaker one, "community". */
  plugin: z.enum(["bundled", "community", "none"]).optional(),
  store: z.enum(["khepri", "mnesia"]).optional(),
  nodes: z.int().positive().optional(),
});

/** What is known about the broker that the objects are meant for. */
export type BrokerDescription = z.output<typeof brokerSchema>;

/** What is known about the servers around the broker. */
export interface StackDescription {
  sentinels?: number;
  redisEvictionPolicy?: string;
  images?: string[];
  /** No finding repeats a password. */
  credentials?: { server: string; user: string; password?: string }[];
}

/** What the reader of a file found, under the name of a rule. `message` is the rest of a sentence. */
export interface ReportedProblem {
  rule: string;
  severity: Severity;
  subject: Subject;
  message: string;
}

export interface CheckInput {
  /** A section that is left out is empty. */
  objects: Partial<BrokerObjects>;
  operatorPolicies?: Policy[];
  broker?: BrokerDescription;
  stack?: StackDescription;
  /** The expected peak of new keys at a dedup exchange. */
  rates?: { vhost: string; exchange: string; perSecond: number }[];
  /** The same at a gate. */
  gateRates?: { vhost: string; gate: string; perSecond: number }[];
  /** The queues that are declared as `ordered`, each with the sum of its retry delays. */
  ordered?: { vhost: string; queue: string; retriesMs: number }[];
  /** The objects are about to be declared one by one, rather than exported or loaded from a definitions file. */
  declaring?: boolean;
  /** Sections that hold more objects than are known yet, so that nothing follows from an absence. */
  incomplete?: (keyof BrokerObjects)[];
  /** Objects that could not be read in full. Each is reported as unchecked, with this rest of a sentence. */
  unreadable?: { subject: Subject; message: string }[];
  reported?: ReportedProblem[];
  /** The date, such as "2026-12-31". Without it, the broker's version is not judged. */
  today?: string;
}

/** What `check` needs to judge a topology. */
export function topologyInput(topology: Topology, broker?: BrokerDescription, stack?: StackDescription): CheckInput {
  const rates = Object.entries(topology.exchanges).flatMap(([name, { dedupe }]) => {
    if (!dedupe?.ratePerSecond) return [];
    const exchange = dedupeExchange(name, dedupe.window, dedupe.maxKeys);
    return [{ vhost: topology.vhost, exchange, perSecond: dedupe.ratePerSecond }];
  });
  const gateRates = Object.entries(topology.queues).flatMap(([name, { gate }]) =>
    gate?.ratePerSecond
      ? { vhost: topology.vhost, gate: gateName(name, gate.window, gate.maxKeys), perSecond: gate.ratePerSecond }
      : [],
  );
  const ordered = Object.entries(topology.queues).flatMap(([queue, { ordered, retry }]) =>
    ordered ? { vhost: topology.vhost, queue, retriesMs: retry.reduce((sum, delayMs) => sum + delayMs, 0) } : [],
  );
  return { objects: compileFor(topology, broker?.version), broker, stack, rates, gateRates, ordered, declaring: true };
}

export function today(): string {
  return new Date().toISOString().slice(0, 10);
}
