import { once } from "node:events";
import { isIP } from "node:net";
import { unescape } from "node:querystring";
import { connect as connectTls } from "node:tls";
import { describe, toError } from "../core/errors.ts";
import type { Reporter } from "../core/events.ts";
import { peer, type Pool, type Redis } from "../core/peers.ts";
import { type ConnectOptions, type Environment, flag, hostOf, list, serverUrl, type Tls } from "../settings.ts";
import { endsWithin } from "../core/timing.ts";

/** A primary that stays silent this long is dropped, and the Sentinels are asked again. */
const REDIS_SILENCE_MS = 5000;
const SENTINEL_SILENCE_MS = 2000;
const POOL_SIZE = 16;

/** Errors that waiting will not cure. Others are outages, which a consumer sits out. */
export const MISCONFIGURED = /WRONGPASS|NOAUTH|NOPERM|certificate|secure connection/i;

/** The kit's Redis client and MySQL pool: the caller's, or its own, which are made when a guard first asks. */
export class Clients {
  readonly #options: ConnectOptions;
  readonly #env: Environment;
  readonly #tls: Tls;
  readonly #reporter: Reporter;
  readonly #closers: (() => unknown)[] = [];
  #redis: Promise<Redis> | undefined;
  #mysql: Promise<Pool> | undefined;

  constructor(options: ConnectOptions, env: Environment, tls: Tls, reporter: Reporter) {
    this.#options = options;
    this.#env = env;
    this.#tls = tls;
    this.#reporter = reporter;
  }

  async redis(): Promise<Redis> {
    const { redis } = this.#options;
    if (typeof redis === "object") return redis;
    return (this.#redis ??= this.#openRedis(redis).catch((error: unknown) => {
      this.#redis = undefined;
      throw error;
    }));
  }

  async mysql(): Promise<Pool> {
    const { mysql } = this.#options;
    return typeof mysql === "object" ? mysql : (this.#mysql ??= this.#openMysql(mysql ?? this.#env.MYSQL_URL));
  }

  async close(timeoutMs: number): Promise<void> {
    await Promise.allSettled([this.#redis, this.#mysql]);
    await endsWithin(Math.min(timeoutMs, 5000), Promise.allSettled(this.#closers.map((close) => close())));
  }

  async #openRedis(url: string | undefined): Promise<Redis> {
    const address = redisAddress(url, this.#env, this.#tls);
    const { Redis } = await peer("ioredis", import("ioredis"));
    const client = new Redis({
      ...address,
      connectTimeout: REDIS_SILENCE_MS,
      socketTimeout: REDIS_SILENCE_MS,
      sentinelCommandTimeout: SENTINEL_SILENCE_MS,
      retryStrategy: (tries) => Math.min(tries * 100, 1000),
      sentinelRetryStrategy: (tries) => Math.min(tries * 100, 1000),
      // A demoted primary keeps answering, so reconnect to find the new one.
      reconnectOnError: ({ message }) => message.includes("READONLY"),
      // The guards decide what to repeat.
      maxRetriesPerRequest: 0,
      autoResendUnfulfilledCommands: false,
      disconnectTimeout: 200,
    });
    const first = new Promise<Error | undefined>((resolve) => client.once("ready", resolve).once("error", resolve));
    client.on("error", () => undefined);
    let error = (await endsWithin(2 * REDIS_SILENCE_MS, first)) ? await first : undefined;
    if (error && address.sentinelTLS) error = (await handshakeError(address)) ?? error;
    if (error && MISCONFIGURED.test(error.message)) {
      client.disconnect();
      throw new Error(`Cannot use Redis: ${describe(error)}`, { cause: error });
    }
    const report = (cause: Error): void => this.#reporter.problem("The connection to Redis failed", cause);
    if (error) report(error);
    client.on("error", report);
    this.#closers.push(() => client.off("error", report).disconnect());
    return client;
  }

  async #openMysql(text: string | undefined): Promise<Pool> {
    if (!text) throw new Error("This guard needs MySQL. Set MYSQL_URL, or give connect() or the guard a pool");
    const url = serverUrl("MYSQL_URL", text, ["mysql"]);
    const secure = flag(this.#env, "MYSQL_TLS");
    if (secure && url.searchParams.has("ssl"))
      throw new Error("Set MYSQL_TLS or the ssl parameter of MYSQL_URL, not both");
    const { createPool } = await peer("mysql2", import("mysql2/promise"));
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

/** The part of ioredis's options that says where Redis is. */
interface RedisAddress {
  sentinels?: { host: string; port: number }[];
  sentinelTLS?: Tls;
  [option: string]: unknown;
}

/** ioredis reports a Sentinel's untrusted certificate only as a closed connection. A handshake of our own names it. */
async function handshakeError({ sentinels = [], sentinelTLS }: RedisAddress): Promise<Error | undefined> {
  const results = await Promise.allSettled(
    sentinels.map((sentinel) => {
      const socket = connectTls({ ...sentinelTLS, ...sentinel }).on("error", () => undefined);
      const signal = AbortSignal.timeout(SENTINEL_SILENCE_MS);
      return once(socket, "secureConnect", { signal }).finally(() => socket.destroy());
    }),
  );
  const errors = results.flatMap((result) => (result.status === "rejected" ? [toError(result.reason)] : []));
  return errors.length === results.length ? errors.find(({ message }) => MISCONFIGURED.test(message)) : undefined;
}

function redisAddress(given: string | undefined, env: Environment, tls: Tls): RedisAddress {
  const sentinels = given ? [] : list(env.REDIS_SENTINELS);
  const secure = flag(env, "REDIS_TLS");
  if (sentinels.length > 0) {
    return {
      sentinels: sentinels.map((address) => {
        const url = URL.canParse(`redis://${address}`) ? new URL(`redis://${address}`) : undefined;
        if (url?.host.toLowerCase() !== address.toLowerCase()) {
          throw new Error("REDIS_SENTINELS must be host:port pairs, with commas between them");
        }
        return { host: hostOf(url), port: Number(url.port) || 26379 };
      }),
      name: env.REDIS_SENTINEL_NAME || "oncemq",
      sentinelUsername: env.REDIS_SENTINEL_USERNAME,
      sentinelPassword: env.REDIS_SENTINEL_PASSWORD,
      username: env.REDIS_USERNAME,
      password: env.REDIS_PASSWORD,
      failoverDetector: true,
      ...(secure && { tls, sentinelTLS: tls, enableTLSForSentinelMode: true }),
    };
  }

  const text = given ?? env.REDIS_URL;
  if (!text) {
    throw new Error(
      "This guard needs Redis. Set REDIS_SENTINELS or REDIS_URL, or give connect() or the guard a client",
    );
  }
  const url = serverUrl("REDIS_URL", text, ["redis", "rediss"]);
  if (!/^\/?\d*$/.test(url.pathname)) throw new Error("The path of REDIS_URL must be a database's number");
  const host = hostOf(url);
  return {
    host,
    port: Number(url.port) || 6379,
    db: Number(url.pathname.slice(1)),
    username: unescape(url.username) || env.REDIS_USERNAME,
    password: unescape(url.password) || env.REDIS_PASSWORD,
    ...((secure || url.protocol === "rediss:") && { tls: { ...tls, servername: isIP(host) ? undefined : host } }),
  };
}
