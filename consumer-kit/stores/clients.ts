import type { Database } from "../core/database.ts";
import type { Environment, Tls } from "../core/environment.ts";
import type { Reporter } from "../core/events.ts";
import type { Pool, Redis } from "../core/peers.ts";
import { endsWithin } from "../core/timing.ts";
import { openPool, type OwnPool } from "./mysql/pool.ts";
import { RedisClient } from "./redis/client.ts";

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
  readonly #redis: RedisClient;
  #mysql: Promise<OwnPool> | undefined;

  constructor(options: ClientOptions, env: Environment, tls: Tls, reporter: Reporter) {
    this.#options = options;
    this.#env = env;
    this.#tls = tls;
    this.#redis = new RedisClient(options.redis, env, tls, reporter);
  }

  redis(): Promise<Redis> {
    return this.#redis.get();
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
    await Promise.allSettled([
      endsWithin(limitMs, this.#redis.close()),
      this.#mysql?.then((own) => own.close(limitMs)),
    ]);
  }
}
