/* eslint-disable @typescript-eslint/ban-ts-comment --
 * These packages are optional. A directive in a doc comment survives into the declaration file, where it lets a
 * service that has not installed one of them still compile. */
/** @ts-ignore */
import type { Redis } from "ioredis";
/** @ts-ignore */
import type { Pool, PoolConnection } from "mysql2/promise";
/** @ts-ignore */
import type { Registry } from "prom-client";

export type { Pool, PoolConnection, Redis, Registry };

/** Awaits the import of an optional package, and says how to get it when it is missing. */
export async function peer<T>(name: string, loading: Promise<T>): Promise<T> {
  try {
    return await loading;
  } catch (cause) {
    throw new Error(`oncemq could not load ${name}, which this feature needs. Run: npm install ${name}`, { cause });
  }
}
