import { afterAll, beforeAll, expect, test } from "vitest";
import { freePorts } from "../../../../infra/targets/local/ports.ts";
import { connect, KEY, transaction } from "../../../servers/infra/plugins/client.ts";
import { onEachSeries } from "../../../servers/infra/plugins/conformance.ts";
import { gated } from "../../../servers/infra/plugins/gate.ts";
import { tool } from "../../../servers/infra/plugins/node.ts";
import { privateBroker } from "../../../support/servers.ts";
import { amqp10, mqtt, stomp } from "./protocols.ts";

const TWICE = ["k", "k"];

onEachSeries("a copy from another kind of publisher", (series) => {
  let broker: Awaited<ReturnType<typeof privateBroker>>;
  let mqttPort: number, stompPort: number;
  beforeAll(async () => {
    [mqttPort, stompPort] = (await freePorts(2)) as [number, number];
    const extra = {
      "mqtt.listeners.tcp.1": `127.0.0.1:${mqttPort}`,
      "stomp.listeners.tcp.1": `127.0.0.1:${stompPort}`,
    };
    broker = await privateBroker({ series, extra });
    await tool("rabbitmq-plugins", broker.servers[0]!, "enable", "rabbitmq_mqtt", "rabbitmq_stomp");
  });
  afterAll(() => broker?.remove());

  /**
   * Binds to amq.topic a gate, a dedup queue, a dedup exchange and a gate that refuses everything. `routes` has their
   * routing keys in that order, and `stored` gives what the first three hold.
   */
  async function declare() {
    const client = await connect(broker.amqpUrls()[0]!);
    const [working, refusing] = [await gated(client), await gated(client)];
    await client.channel.deleteQueue(refusing.target);
    const [queue, exchange] = [await client.queue(), await client.exchange()];
    await client.channel.bindExchange(exchange, "amq.topic", exchange);
    await client.channel.bindQueue(queue, "amq.topic", queue);
    for (const { gate, target } of [working, refusing]) await client.channel.bindQueue(gate, "amq.topic", target);
    const queues = [working.target, queue, exchange];
    const stored = () => Promise.all(queues.map((name) => client.drain(name)));
    return { client, routes: [...queues, refusing.target], stored };
  }

  test("is filtered over AMQP 1.0", async () => {
    const { routes, stored } = await declare();
    const { servers, spec } = broker;
    expect(await amqp10(servers[0]!, spec.nodes[0]!.amqp, spec.administrator, routes, TWICE)).toEqual([
      ["accepted", "accepted"],
      ["accepted", "rejected"],
      ["accepted", "released"],
      ["rejected", "rejected"],
    ]);
    expect(await stored()).toEqual([["k"], ["k"], ["k"]]);
  });

  test("is filtered over MQTT 5", async () => {
    const { routes, stored } = await declare();
    const [SUCCESS, NO_SUBSCRIBERS, ERROR, QUOTA_EXCEEDED] = [0, 0x10, 0x83, 0x97];
    expect(await Promise.all(routes.map((route) => mqtt(mqttPort, broker.spec.administrator, route, TWICE)))).toEqual([
      [SUCCESS, SUCCESS],
      [SUCCESS, series === "4.2" ? ERROR : QUOTA_EXCEEDED],
      [SUCCESS, NO_SUBSCRIBERS],
      [ERROR, ERROR],
    ]);
    expect(await stored()).toEqual([["k"], ["k"], ["k"]]);
  });

  test("is filtered over STOMP, where a nack closes the connection", async () => {
    const { routes, stored } = await declare();
    expect(await Promise.all(routes.map((route) => stomp(stompPort, broker.spec.administrator, route, TWICE)))).toEqual(
      [
        ["RECEIPT", "RECEIPT"],
        ["RECEIPT", "closed"],
        ["RECEIPT", "RECEIPT"],
        ["closed", "closed"],
      ],
    );
    expect(await stored()).toEqual([["k"], ["k"], ["k"]]);
  });

  test("is filtered in a transaction, where a nack fails the commit and the rest is stored", async () => {
    const { client, routes, stored } = await declare();
    async function commit(route: string) {
      const channel = (await client.connection.createChannel()).on("error", () => {});
      await transaction(channel, "select");
      for (const key of [...TWICE, "j"])
        channel.publish("amq.topic", route, Buffer.from(key), { headers: { [KEY]: key } });
      return transaction(channel, "commit").then(
        () => "committed",
        (error: { code: number }) => error.code,
      );
    }
    expect(await Promise.all(routes.map(commit))).toEqual(["committed", 406, "committed", 406]);
    expect(await stored()).toEqual([
      ["k", "j"],
      ["k", "j"],
      ["k", "j"],
    ]);
  });
});
