/** The steps of docs/alerts.md, on real servers. */
import { afterAll, beforeAll, expect, test } from "vitest";
import { connect, type Guard, type Kit, layered, redisGuard } from "../../../consumer-kit/index.ts";
import { LOOPBACK } from "../../../infra/targets/local/ports.ts";
import { redisCommand } from "../../../infra/clients/redis-group.ts";
import { withMysql } from "../../../operations/support/clients.ts";
import { withScratch } from "../../../operations/stack/scratch.ts";
import { defineTopology } from "../../../topology/index.ts";
import { privateRedis, sharedBroker, sharedMysql } from "../../support/servers.ts";

const topology = defineTopology({
  vhost: "shop",
  exchanges: { orders: { type: "fanout", unroutable: "return" } },
  queues: { payments: { bind: { orders: "" } } },
});

let server: Awaited<ReturnType<typeof privateRedis>>;
beforeAll(async () => void (server = await privateRedis({ replicas: 0, sentinels: 1 })));
afterAll(() => server?.remove());

const redis = <T>(...command: [string, ...string[]]) =>
  redisCommand<T>({ host: LOOPBACK, port: server.spec.ports[0] }, server.spec.password, ...command);

async function onStack(story: (stack: ReturnType<typeof helpers>) => Promise<void>) {
  const [broker, mysql] = await Promise.all([sharedBroker(), sharedMysql()]);
  const servers = {
    rabbitmq: { nodes: [{ host: LOOPBACK, port: broker.spec.nodes[0]!.amqp }], login: broker.spec.administrator },
    redis: server.access,
    mysql: { address: { host: LOOPBACK, port: mysql.spec.port }, login: mysql.spec.administrator },
  };
  const environment = { RABBITMQ_MANAGEMENT_URL: broker.managementUrls[0], MYSQL_URL: mysql.url() };
  await withScratch({ servers, environment } as any, topology, async (env, { vhost }) => {
    const stack = helpers(env, vhost);
    await stack.sql("CREATE TABLE charges (id CHAR(1))");
    await story(stack).finally(() => Promise.all(stack.kits.map((kit) => kit.close())));
  });
}

function helpers(env: Record<string, string>, vhost: string) {
  const kits: Kit[] = [];
  const sql = async (text: string) => (await withMysql(env, (mysql) => mysql.query(text)))[0];
  async function consumer(guard: Guard<any>) {
    const kit = await connect({ env });
    kits.push(kit);
    const [outcomes, errors]: [string[], string[]] = [[], []];
    kit.on("outcome", (event) => outcomes.push("layer" in event ? event.layer : event.status));
    kit.on("storeError", ({ error }) => errors.push(error.message));
    await kit.consume("payments", { guard }, ({ messageId }, { tx }) =>
      tx?.query("INSERT INTO charges VALUES (?)", [messageId]),
    );
    const publish = (messageId: string) => kit.publish("orders", "", {}, { messageId, resend: true });
    /** Publishes, and says how the message ended: "processed", or the layer that stopped it. */
    async function send(messageId: string) {
      await publish(messageId);
      await expect.poll(() => outcomes).toHaveLength(1);
      return outcomes.pop();
    }
    return { kit, outcomes, errors, publish, send };
  }
  return { kits, vhost, sql, consumer };
}

test("while Redis is full the layered guard goes on, and the Redis guard alone holds its messages", () =>
  onStack(async ({ consumer }) => {
    await redis("CONFIG", "SET", "maxmemory", "1");
    try {
      for (const expected of ["processed", "inbox"]) {
        const { kit, send, errors } = await consumer(layered());
        expect([await send("a"), errors[0]]).toEqual([expected, expect.stringContaining("OOM")]);
        await kit.close();
      }

      const { publish, outcomes, errors } = await consumer(redisGuard());
      await publish("b");
      await expect.poll(() => errors.length).toBeGreaterThan(2);
      expect(outcomes).toEqual([]);
      await redis("CONFIG", "SET", "maxmemory", "0");
      await expect.poll(() => outcomes).toEqual(["processed"]);
    } finally {
      await redis("CONFIG", "SET", "maxmemory", "0");
    }
  }));

test("after MySQL is restored, a replay takes effect once the consumer's Redis records are deleted", () =>
  onStack(async ({ consumer, sql, vhost }) => {
    const tables = ["charges", "oncemq_inbox"];
    const first = await consumer(layered());
    await first.send("a");
    for (const table of tables) await sql(`CREATE TABLE backup_${table} SELECT * FROM ${table}`);
    await first.send("b");
    for (const table of tables) {
      await sql(`DELETE FROM ${table}`);
      await sql(`INSERT INTO ${table} SELECT * FROM backup_${table}`);
    }
    expect(await first.send("b")).toBe("cache");
    await first.kit.close();

    const restarted = await consumer(layered());
    expect(await restarted.send("b")).toBe("redis");
    await restarted.kit.close();

    await redis("UNLINK", ...(await redis<string[]>("KEYS", `oncemq:${vhost}/payments:*`)));
    const { send } = await consumer(layered());
    expect([await send("a"), await send("b")]).toEqual(["inbox", "processed"]);
    expect(await sql("SELECT id FROM charges ORDER BY id")).toEqual([{ id: "a" }, { id: "b" }]);
  }));
