/** Plain connections to a stack's servers, from the variables of an environment. */
import { type ChannelModel, connect } from "amqplib";
import { type Connection, createConnection } from "mysql2/promise";
import type { Environment } from "../../infra/base/environment.ts";
import { Management } from "../../infra/clients/management.ts";

function privateCa({ ONCEMQ_CA }: Environment): string | undefined {
  return ONCEMQ_CA && Buffer.from(ONCEMQ_CA, "base64").toString();
}

export function managementOf(environment: Environment): Management {
  return new Management(environment.RABBITMQ_MANAGEMENT_URL ?? "", { ca: privateCa(environment) });
}

export function amqpUrls({ AMQP_URLS = "" }: Environment): string[] {
  return AMQP_URLS.split(",");
}

/** Connection errors show up as rejected calls, so the "error" event is ignored. */
export async function connectAmqp(environment: Environment, url: string): Promise<ChannelModel> {
  const connection = await connect(url, { ca: privateCa(environment), timeout: 10_000, noDelay: true }).catch(
    (cause: Error) => {
      throw new Error(`Cannot connect to RabbitMQ at ${new URL(url).host}: ${cause.message}`, { cause });
    },
  );
  return connection.on("error", () => undefined);
}

export async function withMysql<T>(environment: Environment, work: (connection: Connection) => Promise<T>): Promise<T> {
  const ca = privateCa(environment);
  const connection = await createConnection({
    uri: environment.MYSQL_URL,
    ...(ca && { ssl: { ca, verifyIdentity: true } }),
  });
  try {
    return await work(connection);
  } finally {
    await connection.end().catch(() => undefined);
  }
}
