import { parseEnv } from "node:util";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { connect } from "../../../../../consumer-kit/index.ts";
import { freePorts } from "../../../../../infra/targets/local/ports.ts";
import { verify } from "../../../../../operations/verify/index.ts";
import { certificates } from "../../../../support/certificates.ts";
import { project, type Project } from "../../../../support/project.ts";
import { privateBroker } from "../../../../support/servers.ts";

const topology = (payments: object) => ({
  vhost: "shared",
  exchanges: { orders: { type: "topic" } },
  queues: { payments: { bind: { orders: "#" }, ...payments } },
  apps: { checkout: { publishes: ["orders"] } },
});

const theirVhost = { description: "Ours too", tags: ["production"], default_queue_type: "quorum" };

describe("someone else's broker, behind TLS with a private CA and with no plugin", () => {
  let broker: Awaited<ReturnType<typeof privateBroker>>;
  let stack: Project;
  let authority: string;
  const env = { PULUMI_BACKEND_URL: "file://.", PULUMI_CONFIG_PASSPHRASE: "a passphrase" };
  const oncemq = (...args: string[]) => stack.oncemq([...args, "--stack", "shared"], { env });
  const queues = async () => (await broker.management.get<any[]>("queues/shared")).map(({ name }) => name);

  beforeAll(async () => {
    const [amqps, https] = (await freePorts(2)) as [number, number];
    const { ca, certFile, keyFile } = await certificates();
    const extra = {
      "listeners.ssl.1": `127.0.0.1:${amqps}`,
      "ssl_options.certfile": certFile,
      "ssl_options.keyfile": keyFile,
      "ssl_options.verify": "verify_none",
      "management.ssl.ip": "127.0.0.1",
      "management.ssl.port": https,
      "management.ssl.certfile": certFile,
      "management.ssl.keyfile": keyFile,
    };
    broker = await privateBroker({ plugin: "none", extra });
    await broker.management.put("vhosts/shared", theirVhost);
    await broker.management.put("queues/shared/theirs", { durable: true, arguments: { "x-queue-type": "classic" } });

    authority = ca;
    stack = project({ topology: topology({ dedupe: true }), settings: {} });
    const { user: username, password } = broker.spec.administrator;
    const addresses = { endpoint: `https://127.0.0.1:${https}`, amqp: [`amqps://127.0.0.1:${amqps}`] };
    stack.configure({ target: "existing", rabbitmq: { ...addresses, username, password, caFile: "ca.pem" } }, "shared");
  });
  afterAll(() => Promise.all([broker.remove(), stack.remove()]));

  it("is not trusted under another CA", async () => {
    stack.write("ca.pem", (await certificates()).ca);
    const { exitCode, all } = await oncemq("up");
    expect(all).toMatch(/Cannot reach RabbitMQ at https:.*certificate/);
    expect(exitCode).not.toBe(0);
  });

  it("gets no dedup queue, which would let every duplicate in", async () => {
    stack.write("ca.pem", authority);
    const { exitCode, all } = await oncemq("up");
    expect(all).toMatch(/no deduplication plugin/);
    expect(exitCode).not.toBe(0);
    expect(await queues()).toEqual(["theirs"]);
  });

  it("gets a topology that needs no plugin, on which the kit publishes over TLS", async () => {
    stack.setTopology(topology({}));
    const { exitCode, all } = await oncemq("up");
    expect(exitCode, all).toBe(0);
    expect(all).toMatch(/broker-version: RabbitMQ is version 4\.2\.5/);
    expect(await broker.management.get("vhosts/shared")).toMatchObject(theirVhost);
    expect(await oncemq("pulumi", "preview", "--expect-no-changes")).toMatchObject({ exitCode: 0 });

    const checkout = parseEnv((await oncemq("env", "--app", "checkout")).stdout);
    expect(checkout.AMQP_URLS).toMatch(/^amqps:/);
    const kit = await connect({ env: checkout });
    expect(await kit.publish("orders", "order.paid", {}).finally(() => kit.close())).toMatchObject({
      status: "stored",
    });
  });

  it("fails verification as a stack that should deduplicate, and says why", async () => {
    const outputs = JSON.parse((await oncemq("pulumi", "stack", "output", "--json", "--show-secrets")).stdout);
    const verdicts = await verify({ ...outputs, plugin: "bundled" });
    expect(verdicts.filter(({ passed }) => !passed)).toMatchObject([
      {
        check: "Dedup queue",
        detail: expect.stringContaining("accepted the x-message-deduplication argument and ignores"),
      },
      { check: "Dedup exchange", detail: expect.stringContaining("it has no deduplication plugin") },
    ]);
  });

  it("fails verify when a queue is not as declared", async () => {
    await broker.management.delete("queues/shared/payments.parked");
    await broker.management.put("queues/shared/payments.parked", {
      durable: true,
      arguments: { "x-queue-type": "classic" },
    });
    const { exitCode, all } = await oncemq("verify");
    expect(all).toMatch(
      /FAILED +Topology +The queue "payments.parked" differs: x-queue-type is "classic" on the broker/,
    );
    expect(exitCode).toBe(1);
  });

  it("keeps the vhost and other people's queues at a destroy", async () => {
    const { exitCode, all } = await oncemq("destroy", "--yes");
    expect(exitCode, all).toBe(0);
    expect(await queues()).toEqual(["theirs"]);
  });
});
