import type { Manifest } from "../../consumer-kit/core/manifest.ts";

export interface Address {
  host: string;
  port: number;
}

export interface Login {
  user: string;
  password: string;
}

/** The name under which the Sentinels know the Redis group. */
export const SENTINEL_NAME = "oncemq";

/** The addresses and credentials of one app, or of the administrator. A target may lack Redis and MySQL. */
export interface Access {
  rabbitmq: { nodes: Address[]; login: Login; vhost: string; tls?: boolean; ca?: string };
  /** Without `user`, the passwords are those of the default user. */
  redis?: { sentinels: Address[]; user?: string; password: string; sentinelPassword: string };
  mysql?: { address: Address; login: Login; database?: string };
  manifest: Manifest;
}

/** Variables for the kit's `connect()`. No value needs quoting in an env file or a shell. */
export type Environment = Record<string, string>;

export function environment({ rabbitmq, redis, mysql, manifest }: Access): Environment {
  const scheme = rabbitmq.tls ? "amqps" : "amqp";
  return {
    AMQP_URLS: rabbitmq.nodes.map((node) => url(scheme, node, rabbitmq.login, rabbitmq.vhost)).join(","),
    ...(rabbitmq.ca && { ONCEMQ_CA: Buffer.from(rabbitmq.ca).toString("base64") }),
    ...(redis && {
      REDIS_SENTINELS: redis.sentinels.map(({ host, port }) => `${host}:${port}`).join(","),
      REDIS_SENTINEL_NAME: SENTINEL_NAME,
      REDIS_SENTINEL_PASSWORD: redis.sentinelPassword,
      REDIS_PASSWORD: redis.password,
      ...(redis.user && { REDIS_SENTINEL_USERNAME: redis.user, REDIS_USERNAME: redis.user }),
    }),
    ...(mysql && { MYSQL_URL: mysqlUrl(mysql) }),
    ONCEMQ_TOPOLOGY: Buffer.from(JSON.stringify(manifest)).toString("base64url"),
  };
}

/** Without TLS, a MySQL login needs the server's public key. `allowPublicKeyRetrieval` lets the client fetch it. */
export function mysqlUrl({ address, login, database }: NonNullable<Access["mysql"]>): string {
  return `${url("mysql", address, login)}/${encode(database ?? "")}?allowPublicKeyRetrieval=true`;
}

export function url(scheme: string, { host, port }: Address, { user, password }: Login, path?: string): string {
  return `${scheme}://${encode(user)}:${encode(password)}@${host}:${port}${path ? `/${encode(path)}` : ""}`;
}

function encode(text: string): string {
  return encodeURIComponent(text).replace(/[!'()*~]/g, (c) => `%${c.charCodeAt(0).toString(16).toUpperCase()}`);
}
