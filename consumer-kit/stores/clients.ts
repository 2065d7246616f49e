import type { Database } from "../core/database.ts";
import { type Environment, flag, type Tls } from "../core/environment.ts";
import type { Reporter } from "../core/events.ts";
import { loadMysql2, type Pool, type Redis } from "../core/peers.ts";
import { endsWithin } from "../core/timing.ts";
import { serverUrl } from "../core/urls.ts";
import { RedisClient } from "./redis/client.ts";

const POOL_SIZE = 16;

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
  readonly #closers: (() => unknown)[] = [];
  readonly #redis: RedisClient;
  #mysql: Promise<Pool> | undefined;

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
    return typeof mysql === "object" ? mysql : (this.#mysql ??= this.#openMysql(mysql ?? this.#env.MYSQL_URL));
  }

  async close(timeoutMs: number): Promise<void> {
    await Promise.allSettled([this.#redis.close(), this.#mysql]);
    await endsWithin(Math.min(timeoutMs, 5000), Promise.allSettled(this.#closers.map((close) => close())));
  }

  async #openMysql(text: string | undefined): Promise<Pool> {
    if (!text) throw new Error("This guard needs MySQL. Set MYSQL_URL, or give connect() or the guard a pool");
    const url = serverUrl("MYSQL_URL", text, ["mysql"]);
    const secure = flag(this.#env, "MYSQL_TLS");
    if (secure && url.searchParams.has("ssl"))
      throw new Error("Set MYSQL_TLS or the ssl parameter of MYSQL_URL, not both");
    const { createPool } = await loadMysql2();
    const pool = createPool({
      uri: text,
      ...(!url.searchParams.has("connectionLimit") && { connectionLimit: POOL_SIZE }),
      // A BIGINT that a double would round arrives as a string.
      supportBigNumbers: true,
      ...(secure && { ssl: { ...(this.#tls as object), rejectUnauthorized: true, verifyIdentity: true } }),
    });
    this.#closers.push(() => pool.end());
    return pool;
  }
}
