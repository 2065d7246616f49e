import { unescape } from "node:querystring";
import { borrowConnection, openConnection, parseNode } from "./broker/connection.ts";
import { amqpTransport, type Transport } from "./broker/transport.ts";
import { list } from "./core/environment.ts";
import type { Reporter } from "./core/events.ts";
import type { Interceptor } from "./core/interceptor.ts";
import { type ConnectOptions, readTls } from "./settings.ts";

/** How a kit reaches its broker. */
export interface Broker {
  /** Unknown on a connection of the caller's. */
  vhost: string | undefined;
  open(purpose: string, reporter: Reporter, aroundWrite: Interceptor["write"], giveUp: AbortSignal): Promise<Transport>;
  /** The test harness sets it: a retry in place does not wait. */
  skipsDelays?: boolean;
}

export function amqpBroker(options: ConnectOptions): Broker {
  const env = options.env ?? process.env;
  const amqp = options.amqp ?? env.AMQP_URLS ?? "";
  if (typeof amqp === "object" && !Array.isArray(amqp)) {
    const connection = borrowConnection(amqp);
    return { vhost: undefined, open: (_, __, aroundWrite) => Promise.resolve(amqpTransport(connection, aroundWrite)) };
  }
  const tls = readTls(options, env);
  const nodes = (Array.isArray(amqp) ? amqp : list(amqp)).map(parseNode);
  const [vhost, other] = new Set(nodes.map((node) => unescape(node.vhost ?? "")));
  if (vhost === undefined) throw new Error("AMQP_URLS is not set. Load the output of `oncemq env`, or pass `amqp`");
  if (other !== undefined) throw new Error(`AMQP_URLS must name one vhost, but names "${vhost}" and "${other}"`);
  return {
    vhost,
    open: async (purpose, reporter, aroundWrite, giveUp) =>
      amqpTransport(await openConnection(nodes, tls, purpose, reporter, giveUp), aroundWrite),
  };
}
