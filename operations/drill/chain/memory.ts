import type { Memory } from "../workers/protocol.ts";
import { type Service, SERVICES } from "./workload.ts";

export interface MemorySample extends Memory {
  service: Service;
  /** In milliseconds since 1970. */
  at: number;
}

/** The highest values among a service's processes in one part of the run, which ends at `untilMs`. */
export interface MemoryPeak extends Memory {
  service: Service;
  untilMs: number;
}

const PERIODS = 10;

/** Cuts the run into equal periods. A service that reported nothing in a period has no entry for it. */
export function memoryPeaks(samples: MemorySample[], startedAt: number): MemoryPeak[] {
  const periodMs = Math.ceil(samples.reduce((last, { at }) => Math.max(last, at - startedAt), 1) / PERIODS);
  return Array.from({ length: PERIODS }, (_, index) => (index + 1) * periodMs).flatMap((untilMs) => {
    const inPeriod = samples.filter(({ at }) => at - startedAt > untilMs - periodMs && at - startedAt <= untilMs);
    return SERVICES.flatMap((service) => {
      const own = inPeriod.filter((sample) => sample.service === service);
      const peak = (field: keyof Memory): number => Math.max(...own.map((sample) => sample[field]));
      if (own.length === 0) return [];
      return { service, untilMs, heapBytes: peak("heapBytes"), rssBytes: peak("rssBytes"), ageMs: peak("ageMs") };
    });
  });
}
