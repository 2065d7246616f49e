import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect } from "node:tls";
import { afterAll, expect, test } from "vitest";
import { inbox, layered, redisGuard } from "../../../consumer-kit/index.ts";
import { runSql } from "../../../infra/targets/local/mysql.ts";
import { freePorts } from "../../../infra/targets/local/ports.ts";
import { redisServers } from "../../../infra/targets/local/redis.ts";
import { installTools } from "../../../infra/supervisor/tools.ts";
import { privateBroker, privateMysql, removeWithServers, scratchDir, startAll } from "../../support/servers.ts";
import { certificates } from "./support/certificates.ts";
import { openStack, withIds } from "./support/stack.ts";

const [ours, strangers] = await Promise.all([certificates(), certificates()]);
const [amqps, rediss, sentinel] = (await freePorts(3)) as [number, number, number];

/** A primary and a Sentinel that speak nothing but TLS. */
async function tlsRedis() {
  const dir = scratchDir("redis");
  const spec = { ports: [rediss] as [number], sentinelPorts: [sentinel], password: "p", sentinelPassword: "s" };
  const servers = redisServers(dir, spec, await installTools()).map((server, i) => {
    const tls = {
      port: "0",
      "tls-port": String([rediss, sentinel][i]),
      "tls-cert-file": ours.cert,
      "tls-key-file": ours.key,
      "tls-ca-cert-file": ours.ca,
      "tls-auth-clients": "no",
      "tls-replication": "yes",
    };
    server.command.push(...Object.entries(tls).flatMap(([name, value]) => [`--${name}`, value]));
    return { ...server, probe: () => handshake([rediss, sentinel][i]!) };
  });
  await startAll(servers);
  return dir;
}

async function handshake(port: number) {
  const socket = connect({ host: "127.0.0.1", port, ca: readFileSync(ours.ca) });
  await once(socket, "secureConnect").finally(() => socket.destroy());
}

const extra = {
  "listeners.ssl.1": `127.0.0.1:${amqps}`,
  "ssl_options.cacertfile": ours.ca,
  "ssl_options.certfile": ours.cert,
  "ssl_options.keyfile": ours.key,
  "ssl_options.verify": "verify_none",
};
const [broker, mysql, redisDir] = await Promise.all([
  privateBroker({ plugin: "none", extra }),
  privateMysql(),
  tlsRedis(),
]);
afterAll(() => Promise.all([broker.remove(), mysql.remove(), removeWithServers(redisDir)]));
const { line } = await openStack({ broker, mysql });
await runSql(mysql.spec, [
  `SET GLOBAL ssl_ca = '${ours.ca}', GLOBAL ssl_cert = '${ours.cert}', GLOBAL ssl_key = '${ours.key}'`,
  "ALTER INSTANCE RELOAD TLS",
]);

function secure(plain: Record<string, string>) {
  const { REDIS_SENTINELS, ...rest } = plain;
  return {
    rabbitmq: { ...rest, AMQP_URLS: plain.AMQP_URLS!.replace(/^amqp(.*@).*?\//, `amqps$1localhost:${amqps}/`) },
    redis: { ...rest, REDIS_URL: `rediss://:p@localhost:${rediss}` },
    sentinel: {
      ...rest,
      REDIS_TLS: "true",
      REDIS_SENTINELS: `localhost:${sentinel}`,
      REDIS_SENTINEL_PASSWORD: "s",
      REDIS_PASSWORD: "p",
    },
    mysql: { ...rest, MYSQL_TLS: "true", MYSQL_URL: plain.MYSQL_URL!.replace("127.0.0.1", "localhost") },
  };
}

test.each(["redis", "sentinel"] as const)(
  "it works over TLS to RabbitMQ, MySQL and %s, with a private CA",
  async (redis) => {
    const q = await line();
    const { rabbitmq, mysql, [redis]: cache } = secure(q.env);
    const { MYSQL_TLS, MYSQL_URL } = mysql;
    const kit = await q.kit({ env: { ...cache, AMQP_URLS: rabbitmq.AMQP_URLS, MYSQL_TLS, MYSQL_URL, ...ours.trust } });
    let version: unknown;
    const guard = layered({ cache: { maxKeys: 1 } });
    await kit.consume(q.name, { guard, concurrency: 1 }, async (_, { tx }) => {
      [version] = await tx.query("SHOW SESSION STATUS LIKE 'Ssl_version'");
    });
    await kit.publish(q.name, "go", {}, { messageId: "a" });
    await q.send(...withIds("b", "a"));
    expect(await kit.settled(3)).toEqual(["processed", "processed", "duplicate:redis"]);
    expect(version).toMatchObject([{ Value: expect.stringMatching(/^TLSv1\.[23]$/) }]);
    expect([kit.seen.problems, kit.seen.storeErrors]).toEqual([[], []]);
  },
);

test.each([
  ["rabbitmq", /^Cannot connect to RabbitMQ.*certificate/],
  ["redis", /^Cannot use Redis.*certificate/],
  ["sentinel", /^Cannot use Redis.*certificate/],
  ["mysql", /^Cannot use MySQL.*certificate/],
] as const)("%s is refused at the start when another CA is trusted", async (server, message) => {
  const q = await line();
  const started = q
    .kit({ env: { ...secure(q.env)[server], ...strangers.trust } })
    .then((kit) => kit.consume(q.name, { guard: server === "mysql" ? inbox() : (redisGuard() as any) }, () => {}));
  await expect(started).rejects.toThrow(message);
});
