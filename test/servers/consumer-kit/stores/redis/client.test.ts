import { spawn } from "node:child_process";
import { Cluster, Redis } from "ioredis";
import { expect, onTestFinished, test } from "vitest";
import { redisKey } from "../../../../../consumer-kit/core/records.ts";
import { chain, lock, redisGuard } from "../../../../../consumer-kit/index.ts";
import { installTools } from "../../../../../infra/supervisor/tools.ts";
import { freePorts } from "../../../../../infra/targets/local/ports.ts";
import { redisServers } from "../../../../../infra/targets/local/redis.ts";
import { scratchDir } from "../../../../support/servers.ts";
import { relay } from "../../support/proxy.ts";
import { ids, openStack, withIds } from "../../support/stack.ts";

const stack = await openStack();
const { ports, password } = stack.redisGroup.spec;
const url = `redis://:${password}@127.0.0.1:${ports[0]}`;

function client(address: string, options = {}) {
  const redis = new Redis(address, options).on("error", () => {});
  onTestFinished(() => redis.disconnect());
  return redis;
}

/** A Redis of the test's own. Its user "app" may run neither CONFIG nor INFO, and "watcher" may run INFO. */
async function ownRedis(...settings: string[]) {
  const [port, bus] = await freePorts(2);
  const dir = scratchDir("redis");
  const { command } = redisServers(dir, stack.redisGroup.spec, await installTools())[0] as any;
  const users = ["--user", "app", "on", "nopass", "~*", "+@all", "-@dangerous"];
  users.push("--user", "watcher", "on", "nopass", "~*", "+@all", "-config");
  const args = [
    "--bind",
    "127.0.0.1",
    "--port",
    `${port}`,
    "--cluster-port",
    `${bus}`,
    "--save",
    "",
    ...users,
    ...settings,
  ];
  const server = spawn([command].flat()[0], args, { cwd: dir, stdio: "ignore" });
  onTestFinished(() => void server.kill("SIGKILL"));
  await client(`redis://127.0.0.1:${port}`, { maxRetriesPerRequest: null }).ping();
  return (user: string) => `redis://${user}:x@127.0.0.1:${port}`;
}

test("the db parameter of REDIS_URL is used, and what cannot be used is refused", async () => {
  const q = await stack.line();
  const consume = async (suffix: string) => {
    const kit = await q.kit({ redis: url + suffix });
    await kit.consume(q.name, { guard: redisGuard(), name: q.name }, () => {});
    return kit;
  };
  await expect(consume("?keyPrefix=a")).rejects.toThrow('"keyPrefix"');
  await expect(consume("/2?db=3")).rejects.toThrow("db parameter");
  await expect(consume("?db=9999")).rejects.toThrow("DB index");
  const kit = await consume("?db=3&family=4");
  await q.send({ messageId: "a" });
  await kit.settled(1);
  expect(await client(`${url}/3`).get(redisKey(q.name, "a"))).toBe("c:");
});

test.for([
  { stringNumbers: true },
  { keyPrefix: "mine:" },
  { protocol: 2 },
  { replyMapping: "resp3" },
  { enableAutoPipelining: true },
  { lazyConnect: true },
])("a client with %j works", async (options) => {
  const q = await stack.line();
  const redis = client(url, options);
  const kit = await q.kit({ redis });
  const fences: unknown[] = [];
  const guard = chain(redisGuard(), lock({ entity: () => "one" }));
  await kit.consume(q.name, { guard, name: q.name, concurrency: 1 }, (_, { fence }) => void fences.push(fence));
  await q.send(...withIds("a", "a"));
  expect(await kit.settled(2)).toEqual(["processed", "duplicate:redis"]);
  expect(fences).toEqual([expect.any(Number)]);
  expect(await redis.get(redisKey(q.name, "a"))).toBe("c:");
  expect(kit.seen.problems).toEqual([]);
});

test("an eviction policy is a problem, and a user who may not read it still consumes", async () => {
  const [q, as] = await Promise.all([stack.line(), ownRedis("--maxmemory-policy", "allkeys-lru")]);
  const [watcher, app] = await Promise.all([q.kit({ redis: as("watcher") }), q.kit({ redis: as("app") })]);
  await (await watcher.consume(q.name, { guard: redisGuard() }, () => {})).close();
  expect(watcher.seen.problems).toEqual([expect.stringContaining("allkeys-lru")]);
  await app.consume(q.name, { guard: redisGuard() }, () => {});
  await q.send({ messageId: "a" });
  expect(await app.settled(1)).toEqual(["processed"]);
});

test("Cluster is refused, as a server and as a client", async () => {
  const [q, as] = await Promise.all([stack.line(), ownRedis("--cluster-enabled", "yes")]);
  const clients = [
    as("app"),
    client(as("watcher"), { replyMapping: "resp3" }),
    new Cluster([as("app")], { lazyConnect: true }),
  ];
  for (const redis of clients) {
    const kit = await q.kit({ redis: redis as never });
    await expect(kit.consume(q.name, { guard: redisGuard() }, () => {})).rejects.toThrow("Redis Cluster");
  }
});

test("30 consumers cause no listener warning, also while Redis is silent and the broker is away", async () => {
  const warnings: string[] = [];
  const warned = (warning: Error) => void warnings.push(warning.message);
  process.on("warning", warned);
  onTestFinished(() => void process.off("warning", warned));
  const q = await stack.line();
  const [redis, amqp] = await Promise.all([relay(url), relay(q.env.AMQP_URLS!)]);
  const kit = await q.kit({ redis: redis.url, amqp: amqp.url });
  await Promise.all(
    ids(30).map(() =>
      kit.consume(q.name, { guard: redisGuard({ timeoutMs: 200, leaseMs: 500 }), prefetch: 1 }, () => {}),
    ),
  );
  redis.toServer = () => "drop";
  await q.send(...withIds(...ids(30)));
  await expect.poll(() => kit.seen.storeErrors.length).toBeGreaterThanOrEqual(30);
  redis.heal();
  redis.cut();
  await kit.settled(30);
  for (let i = 0; i < 12; i++) {
    amqp.cut();
    await expect.poll(() => kit.ready, { interval: 5 }).toBe(false);
    await expect.poll(() => kit.ready).toBe(true);
  }
  expect(warnings).toEqual([]);
});
