import type { Database } from "../core/database.ts";
import type { Environment, Tls } from "../core/environment.ts";
import type { Reporter } from "../core/events.ts";
import type { Pool, Redis } from "../core/peers.ts";
import { endsWithin } from "../core/timing.ts";
import { openPool, type OwnPool } from "./mysql/pool.ts";
import { openRedis, type OwnRedis } from "./redis/client.ts";

const MAX_CLOSE_MS = 5000;

/** The options of `connect()` that name a store. */
interface ClientOptions {
  redis?: string | Redis;
  mysql?: string | Pool;
  database?: Database;
}

/** The kit's Redis client and MySQL pool: the caller's, or its own, which are made when a guard first asks. */
export class Clients {
  readonly #options: ClientOptions;
  readonly #env: Environment;
  readonly #tls: Tls;
  readonly #reporter: Reporter;
  #redis: Promise<OwnRedis> | undefined;
  #mysql: Promise<OwnPool> | undefined;

  constructor(options: ClientOptions, env: Environment, tls: Tls, reporter: Reporter) {
    this.#options = options;
    this.#env = env;
    this.#tls = tls;
    this.#reporter = reporter;
  }

  async redis(): Promise<Redis> {
    const { redis } = this.#options;
    if (typeof redis === "object") return redis;
    this.#redis ??= openRedis(redis, this.#env, this.#tls, this.#reporter).catch((error: unknown) => {
      this.#redis = undefined;
      throw error;
    });
    return (await this.#redis).client;
  }

  /** What `connect()` was given as `database`. Without one, the database is `mysql()`. */
  get database(): Database | undefined {
    return this.#options.database;
  }

  async mysql(): Promise<Pool> {
    const { mysql } = this.#options;
    if (typeof mysql === "object") return mysql;
    return (await (this.#mysql ??= openPool(mysql ?? this.#env.MYSQL_URL, this.#env, this.#tls))).pool;
  }

  /** Ends by `timeoutMs`, whatever the servers do. */
  async close(timeoutMs: number): Promise<void> {
    const limitMs = Math.min(timeoutMs, MAX_CLOSE_MS);
    const redisClosed = this.#redis?.then((own) => own.close());
    await Promise.allSettled([
      redisClosed && endsWithin(limitMs, redisClosed),
      this.#mysql?.then((own) => own.close(limitMs)),
    ]);
  }
}
