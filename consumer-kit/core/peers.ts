/* eslint-disable @typescript-eslint/ban-ts-comment --
 * These packages are optional. A directive in a doc comment survives into the declaration file, where it lets a
 * service that has not installed one of them still compile. */
/** @ts-ignore */
import type { Redis } from "ioredis";
/** @ts-ignore */
import type { createPool, Pool, PoolConnection } from "mysql2/promise";
/** @ts-ignore */
import type { Counter, Gauge, Histogram, Registry } from "prom-client";

export type { Pool, PoolConnection, Redis, Registry };

// The loaders of the optional packages repeat one shape, because bundlers read it:
// - An awaited `import("literal")` directly inside `try` is bundled if the package is installed, and is no build error
//   if it is not. Passing the promise to a shared function loses that.
// - These packages are CommonJS, and a bundle that is split into chunks has only their `default` export.

export async function loadIoredis(): Promise<{ Redis: typeof Redis }> {
  try {
    return (await import("ioredis")).default;
  } catch (cause) {
    throw missingPeer("ioredis", cause);
  }
}

export async function loadMysql2(): Promise<{ createPool: typeof createPool }> {
  try {
    return (await import("mysql2/promise")).default;
  } catch (cause) {
    throw missingPeer("mysql2", cause);
  }
}

interface PromClient {
  Counter: typeof Counter;
  Gauge: typeof Gauge;
  Histogram: typeof Histogram;
  register: Registry;
}

export async function loadPromClient(): Promise<PromClient> {
  try {
    return (await import("prom-client")).default;
  } catch (cause) {
    throw missingPeer("prom-client", cause);
  }
}

function missingPeer(name: string, cause: unknown): Error {
  return new Error(`oncemq could not load ${name}, which this feature needs. Run: npm install ${name}`, { cause });
}
