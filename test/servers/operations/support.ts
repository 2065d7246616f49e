import type { ConfirmChannel, GetMessage, Options } from "amqplib";
import { connect, type ConnectOptions, unguarded } from "../../../consumer-kit/index.ts";
import { bindingName } from "../../../infra/change/drift.ts";
import { environment } from "../../../infra/base/environment.ts";
import { liveObjects } from "../../../infra/clients/live.ts";
import { api } from "../../../infra/clients/management.ts";
import { manifest } from "../../../infra/base/manifest.ts";
import type { StackOutputs } from "../../../infra/base/outputs.ts";
import { connectAmqp } from "../../../operations/support/clients.ts";
import { compile, defineTopology } from "../../../topology/index.ts";
import { declare } from "../../support/declare.ts";
import { sharedBroker, uniqueName } from "../../support/servers.ts";

export const at = (port: number) => ({ host: "127.0.0.1", port });
export const ids = (count: number, prefix = "m") => Array.from({ length: count }, (_, i) => `${prefix}${i}`);

type Broker = Awaited<ReturnType<typeof sharedBroker>>;
type Finish = (cleanUp: () => Promise<unknown>) => void;

/** A vhost of the shared broker for one test. `onFinished` is the test's own, as tests here run side by side. */
export async function openVhost(onFinished: Finish, given?: Broker) {
  const broker = given ?? (await sharedBroker());
  const { management } = broker;
  const vhost = uniqueName("day two");
  await management.put(api`vhosts/${vhost}`);
  const connection = await connectAmqp({}, broker.amqpUrls(vhost)[0]!);
  onFinished(async () => {
    await connection.close().catch(() => {});
    await management.delete(api`vhosts/${vhost}`);
  });

  const topologyOf = (input: object) => defineTopology({ vhost, ...input });
  const objects = (input: object) => compile(topologyOf(input));
  const rabbitmq = { nodes: broker.spec.nodes.map((node) => at(node.amqp)), login: broker.spec.administrator, vhost };
  const env = (input: object, stores: object = {}) => ({
    ...environment({ rabbitmq, manifest: manifest(topologyOf(input), undefined), ...stores }),
    RABBITMQ_MANAGEMENT_URL: broker.managementUrls[0]!,
  });
  const channel = async () => (await connection.createConfirmChannel()).on("error", () => {});
  async function withChannel<T>(use: (channel: ConfirmChannel) => Promise<T>) {
    const open = await channel();
    return use(open).finally(() => open.close().catch(() => {}));
  }

  return {
    broker,
    management,
    vhost,
    objects,
    env,
    channel,
    withChannel,
    /** Declares a topology without Pulumi, and gives its objects. */
    async deploy(input: object) {
      await declare(management, objects(input));
      return objects(input);
    },
    outputs: (input: object, stores: object = {}) =>
      ({
        environment: env(input, stores),
        servers: { rabbitmq, ...stores },
        objects: JSON.stringify(objects(input)),
      }) as unknown as StackOutputs,
    async kit(input: object, stores?: object, options?: ConnectOptions) {
      const kit = await connect({ env: env(input, stores), ...options });
      kit.on("problem", () => {});
      onFinished(() => kit.close({ timeoutMs: 1000 }));
      return kit;
    },
    /** Publishes one confirmed message for each id, with the id as its broker key too. */
    send: (exchange: string, key: string, messageIds: string[], options: Options.Publish = {}) =>
      withChannel(async (open) => {
        for (const messageId of messageIds) {
          const headers = { "x-deduplication-header": messageId, ...options.headers };
          const body = Buffer.from(JSON.stringify({ id: messageId }));
          open.publish(exchange, key, body, { persistent: true, messageId, ...options, headers });
        }
        await open.waitForConfirms();
      }),
    ready: (queue: string) => withChannel(async (open) => (await open.checkQueue(queue)).messageCount),
    /** Removes what the queue holds. */
    drain: (queue: string) =>
      withChannel(async (open) => {
        const taken: GetMessage[] = [];
        for (let message; (message = await open.get(queue));) taken.push(message);
        open.ackAll();
        return taken;
      }),
    /** The names of everything in the vhost. */
    async names() {
      const { queues, exchanges, bindings } = await liveObjects(management, vhost);
      const policies = await management.get<{ name: string }[]>(api`policies/${vhost}`);
      const named = Object.entries({ queues, exchanges, policies }).flatMap(([kind, all]) =>
        all.map(({ name }) => `${kind}: ${name}`),
      );
      return [...named, ...bindings.map(bindingName)].sort();
    },
  };
}

export type Vhost = Awaited<ReturnType<typeof openVhost>>;

export const idsOf = (messages: GetMessage[]) => messages.map(({ properties }) => properties.messageId as string);

/** Publishes and consumes with the kit until `stop`, which gives the ids that were confirmed and those that failed. */
export async function traffic(
  vhost: Vhost,
  input: object,
  { exchange, queue, everyMs = 25 }: { exchange: string; queue: string; everyMs?: number },
) {
  const kit = await vhost.kit(input);
  const [handled, confirmed, failed] = [new Set<string>(), [] as string[], [] as string[]];
  await kit.consume(queue, { guard: unguarded() }, ({ messageId, attempt, body }) => {
    if (body.failsOnce && attempt === 1) throw new Error("not yet");
    handled.add(messageId!);
  });
  const pending = new Set<Promise<unknown>>();
  let count = 0;
  const timer = setInterval(() => {
    const messageId = `live${count++}`;
    const sent = kit.publish(exchange, "order.paid", { failsOnce: count % 10 === 0 }, { messageId }).then(
      () => confirmed.push(messageId),
      (error) => failed.push(error.message),
    );
    pending.add(sent);
    void sent.then(() => pending.delete(sent));
  }, everyMs).unref();
  return {
    handled,
    async stop() {
      clearInterval(timer);
      await Promise.all(pending);
      return { confirmed, failed };
    },
    missing: (expected: string[]) => expected.filter((id) => !handled.has(id)),
  };
}
