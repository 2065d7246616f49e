import { once } from "node:events";
import { isIP } from "node:net";
import { unescape } from "node:querystring";
import { connect as connectTls } from "node:tls";
import { type Environment, flag, list, type Tls } from "../../core/environment.ts";
import { describe, toError } from "../../core/errors.ts";
import type { Reporter } from "../../core/events.ts";
import { loadIoredis, type Redis } from "../../core/peers.ts";
import { endsWithin } from "../../core/timing.ts";
import { hostOf, serverUrl } from "../../core/urls.ts";

/** A primary that stays silent this long is dropped, and the Sentinels are asked again. */
const REDIS_SILENCE_MS = 5000;
const SENTINEL_SILENCE_MS = 2000;

/** Configuration errors. Any other error is an outage, and the consumer waits for it to end. */
const MISCONFIGURED = /WRONGPASS|NOAUTH|NOPERM|certificate|secure connection|DB index|SELECT is not allowed/i;

export interface OwnRedis {
  client: Redis;
  close(): void;
}

/** Opens the kit's own client. */
export async function openRedis(
  url: string | undefined,
  env: Environment,
  tls: Tls,
  reporter: Reporter,
): Promise<OwnRedis> {
  const address = redisAddress(url, env, tls);
  const { Redis } = await loadIoredis();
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
  const report = (cause: Error): void => reporter.problem("The connection to Redis failed", cause);
  if (error) report(error);
  client.on("error", report);
  return { client, close: () => client.off("error", report).disconnect() };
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
  const host = hostOf(url);
  return {
    host,
    port: Number(url.port) || 6379,
    ...urlSettings(url),
    username: unescape(url.username) || env.REDIS_USERNAME,
    password: unescape(url.password) || env.REDIS_PASSWORD,
    ...((secure || url.protocol === "rediss:") && { tls: { ...tls, servername: isIP(host) ? undefined : host } }),
  };
}

/** The path and the parameters of REDIS_URL. A parameter that would have no effect is refused. */
function urlSettings({ pathname, searchParams }: URL): { db: number; family?: number } {
  const unknown = [...searchParams.keys()].find((name) => name !== "db" && name !== "family");
  if (unknown !== undefined) {
    throw new Error(
      `REDIS_URL has the parameter "${unknown}", but only db and family are supported. ` +
        "For other settings, give connect() your own ioredis client",
    );
  }
  const numbers = [pathname.slice(1), ...searchParams.getAll("db")].filter(Boolean);
  if (!numbers.every((each) => /^\d+$/.test(each) && Number(each) === Number(numbers[0]))) {
    throw new Error("The path of REDIS_URL must be a database's number, and its db parameter must be the same one");
  }
  const family = searchParams.get("family");
  if (family !== null && !/^[046]$/.test(family))
    throw new Error("The family parameter of REDIS_URL must be 0, 4 or 6");
  return { db: Number(numbers[0] ?? 0), ...(family !== null && { family: Number(family) }) };
}
