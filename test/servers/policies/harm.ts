/** Runs one experiment on a real broker twice: on objects that a rule calls an error, and on their near miss. */
import { connect, type ConfirmChannel } from "amqplib";
import { expect, onTestFinished } from "vitest";
import { api, ManagementError } from "../../../infra/clients/management.ts";
import { check, type CheckInput } from "../../../policies/index.ts";
import type { BrokerObjects } from "../../../topology/broker-objects.ts";
import { type sharedBroker, uniqueName } from "../../support/servers.ts";
import { objects, type Part } from "../../unit/policies/objects.ts";

export type TestBroker = Awaited<ReturnType<typeof sharedBroker>>;

export interface Harm {
  rule: string;
  title: string;
  /** The objects, and what the experiment observes on them. */
  bad: [Part[], unknown];
  good: [Part[], unknown];
  /** Left out, the observation is whether the broker takes the declarations: "refused" or "declared". */
  experiment?: (lab: Lab) => Promise<unknown>;
  input?: (vhost: string) => Partial<CheckInput>;
}

export async function showHarm(broker: TestBroker, description: CheckInput["broker"], harm: Harm) {
  for (const [parts, expected] of [harm.good, harm.bad]) {
    const lab = await Lab.open(broker, parts);
    const input = { objects: lab.objects, broker: description, declaring: true, ...harm.input?.(lab.vhost) };
    const errors = new Set(check(input).flatMap(({ severity, rule }) => (severity === "error" ? [rule] : [])));
    expect([...errors]).toEqual(parts === harm.bad[0] ? [harm.rule] : []);

    const outcome = await lab.declare();
    expect(harm.experiment && outcome === "declared" ? await harm.experiment(lab) : outcome).toEqual(expected);
  }
}

/** A vhost of its own, holding the objects. */
export class Lab {
  readonly vhost = uniqueName("rules");
  readonly objects: BrokerObjects;
  channel!: ConfirmChannel;

  private constructor(
    readonly broker: TestBroker,
    parts: Part[],
  ) {
    const { vhosts, ...sections } = objects(parts);
    const moved = Object.entries(sections).map(([name, items]) => [
      name,
      items.map((each) => ({ ...each, vhost: this.vhost })),
    ]);
    this.objects = { ...Object.fromEntries(moved), vhosts: [{ ...vhosts[0], name: this.vhost }] };
  }

  static async open(broker: TestBroker, parts: Part[]) {
    const lab = new Lab(broker, parts);
    await broker.management.put(api`vhosts/${lab.vhost}`, lab.objects.vhosts[0]);
    // It fails on a broker that the test has broken on purpose, or removed.
    onTestFinished(() => broker.management.delete(api`vhosts/${lab.vhost}`).catch(() => {}));
    await lab.connect();
    return lab;
  }

  async connect(node = 0) {
    const connection = await connect(this.broker.amqpUrls(this.vhost)[node]!);
    connection.on("error", () => {});
    onTestFinished(() => connection.close().catch(() => {}));
    this.channel = await connection.createConfirmChannel();
    this.channel.on("error", () => {});
  }

  /** As a client does it, except for policies, which come last and through the management API. */
  async declare() {
    const { exchanges, queues, bindings, policies } = this.objects;
    try {
      for (const { name, type, durable, arguments: args } of exchanges) {
        await this.channel.assertExchange(name, type, { durable, arguments: args });
      }
      for (const { name, durable, auto_delete: autoDelete, arguments: args } of queues) {
        await this.channel.assertQueue(name, { durable, autoDelete, arguments: args });
      }
      for (const { source, destination, destination_type: kind, routing_key: key, arguments: args } of bindings) {
        await this.channel[kind === "queue" ? "bindQueue" : "bindExchange"](destination, source, key, args);
      }
      for (const policy of policies)
        await this.broker.management.put(api`policies/${this.vhost}/${policy.name}`, policy);
      return "declared";
    } catch (error) {
      if (!(error instanceof ManagementError))
        return /\b(40[346]|503)\b/.test(String(error)) ? "refused" : "connection closed";
      // The community plugin's validator crashes on a bad value, so that refusal is a 500.
      expect([400, 500]).toContain(error.status);
      expect(await this.broker.management.get(api`policies/${this.vhost}`)).toEqual([]);
      return "refused";
    }
  }

  /** Resolves with the broker's answer. Without an exchange, `route` is a queue's name. */
  publish(route: string | [exchange: string, routingKey?: string], key = "k") {
    const [exchange, routingKey = ""] = typeof route === "string" ? ["", route] : route;
    const options = { persistent: true, headers: { "x-deduplication-header": key } };
    return new Promise<string>((resolve) =>
      this.channel.publish(exchange, routingKey, Buffer.from(key), options, (error) =>
        resolve(error ? (/nacked/.test(error.message) ? "nack" : "closed") : "ack"),
      ),
    );
  }

  async take(queue: string) {
    const message = await this.channel.get(queue);
    if (!message) throw new Error(`${queue} is empty.`);
    return message;
  }

  /** The queue answers the count only after it has passed the dead letter on. */
  async reject(queue: string) {
    this.channel.reject(await this.take(queue), false);
    await this.count(queue);
  }

  async count(queue: string) {
    return (await this.channel.checkQueue(queue)).messageCount;
  }

  /** Every message of the vhost that a consumer could still get. */
  async stored() {
    let total = 0;
    for (const { name } of this.objects.queues) total += await this.count(name);
    return total;
  }

  async drained(queue: string) {
    await expect.poll(() => this.count(queue)).toBe(0);
  }
}

export const publishTwice = (route: Parameters<Lab["publish"]>[0]) => async (lab: Lab) => {
  await lab.publish(route);
  await lab.publish(route);
  return lab.stored();
};

export const publishAndReject = (queue: string) => async (lab: Lab) => {
  await lab.publish(queue);
  await lab.reject(queue);
  return lab.stored();
};
