import type { ConnectionOptions } from "node:tls";
import type { Logger } from "./adapters/logger.ts";
import type { Channels } from "./broker/connection.ts";
import type { Database } from "./core/database.ts";
import type { Environment, Tls } from "./core/environment.ts";
import type { Middleware } from "./core/interceptor.ts";
import type { Manifest } from "./core/manifest.ts";
import type { Pool, Redis, Registry } from "./core/peers.ts";
import type { RelayOptions } from "./outbox/relay.ts";
import type { PublisherLimits } from "./publisher/publisher.ts";

export interface ConnectOptions {
  /** Where to read `AMQP_URLS` and the rest. Default: `process.env`. The options below win over it. */
  env?: Environment;
  /** One URL for each node, or your own amqplib connection, which must then have `recovery` on. */
  amqp?: string | string[] | Channels;
  /** A URL, or your own ioredis client, which the kit never closes. */
  redis?: string | Redis;
  /** A URL, or your own `mysql2/promise` pool, which the kit never closes. */
  mysql?: string | Pool;
  /** The database of the SQL guards and the outbox, such as `fromPg(pool)`. The kit never closes it. Default: `mysql`. */
  database?: Database;
  /** What the broker's exchanges and queues look like. Default: `ONCEMQ_TOPOLOGY`. */
  manifest?: Manifest;
  /** PEM certificates to trust in place of Node's own. Default: `ONCEMQ_CA`, which holds them in base64. */
  ca?: string | Buffer;
  /** Further settings for every TLS connection, such as a client certificate. */
  tls?: Pick<ConnectionOptions, "cert" | "key" | "passphrase">;
  publisher?: Partial<PublisherLimits>;
  /**
   * Turns the outbox on. With `false`, this process adds rows and another must publish them. Default: `true` for an
   * app with `outbox: true` in the topology. Any other service has no outbox until it sets this.
   */
  relay?: boolean | RelayOptions;
  /** Registers Prometheus metrics with this prom-client registry, or with the default one. */
  metrics?: boolean | Registry;
  /** Gets a line for each retry, parked message, outage and recovery. */
  logger?: Logger;
  /** Wraps handler runs and publishes. The first is the outermost. */
  middleware?: Middleware[];
}

export function readTls({ ca, tls }: ConnectOptions, env: Environment): Tls {
  const pem = ca ?? (env.ONCEMQ_CA ? Buffer.from(env.ONCEMQ_CA, "base64") : undefined);
  if (pem !== undefined && !pem.includes("-----BEGIN CERTIFICATE-----")) {
    throw new Error(ca ? "The ca option must hold PEM certificates" : "ONCEMQ_CA must hold PEM certificates in base64");
  }
  return { ...tls, ca: pem };
}

export function readManifest({ manifest }: ConnectOptions, env: Environment): Manifest {
  if (manifest) return manifest;
  if (!env.ONCEMQ_TOPOLOGY) return { version: 1, exchanges: {}, queues: {} };
  let parsed: Partial<Manifest> | null;
  try {
    parsed = JSON.parse(Buffer.from(env.ONCEMQ_TOPOLOGY, "base64url").toString()) as Partial<Manifest> | null;
  } catch (cause) {
    throw new Error("ONCEMQ_TOPOLOGY is not base64url of JSON. Copy it whole from `oncemq env`", { cause });
  }
  if (parsed?.version !== 1 || !parsed.exchanges || !parsed.queues) {
    throw new Error("ONCEMQ_TOPOLOGY is not a manifest of version 1. Copy it from `oncemq env`, or update the kit");
  }
  return parsed as Manifest;
}
