import { unescape } from "node:querystring";
import type { Writable } from "node:stream";
import "../core/bundle-require.ts";
import amqplib, { type ChannelModel, type Options } from "amqplib";
import type { Tls } from "../core/environment.ts";
import { describe } from "../core/errors.ts";
import type { Reporter } from "../core/events.ts";
import { endsWithin } from "../core/timing.ts";
import { hostOf, serverUrl } from "../core/urls.ts";
import { keepPropertyBytes } from "./frames.ts";

/** The methods that the kit calls on a connection. While it is down, they wait until it has reconnected. */
export type Channels = Pick<ChannelModel, "createChannel" | "createConfirmChannel">;

export interface AmqpConnection {
  channels: Channels;
  /** Connected, and not blocked by a broker alarm. */
  readonly up: boolean;
  close(timeoutMs: number): Promise<void>;
}

/** The connection fails once the node has been silent for two or three heartbeats. */
const HEARTBEAT_SECONDS = 10;
const CONNECT_TIMEOUT_MS = 10_000;
const CLOSE_TIMEOUT_MS = 5000;
const NOT_ALLOWED = 530;

export function parseNode(text: string): Options.Connect {
  const url = serverUrl("Each of AMQP_URLS", text, ["amqp", "amqps"]);
  return {
    heartbeat: HEARTBEAT_SECONDS,
    // Takes the broker's limit, so that the headers of any delivery can be published again.
    frameMax: 0,
    ...Object.fromEntries(url.searchParams),
    protocol: url.protocol.slice(0, -1),
    hostname: hostOf(url),
    port: Number(url.port) || undefined,
    username: unescape(url.username) || undefined,
    password: unescape(url.password) || undefined,
    // amqplib decodes this one itself.
    vhost: url.pathname.slice(1) || "%2F",
  };
}

/** Opens a connection that moves on to the cluster's next node whenever it fails. `giveUp` ends the first attempts. */
export async function openConnection(
  nodes: Options.Connect[],
  tls: Tls,
  purpose: string,
  reporter: Reporter,
  giveUp: AbortSignal,
): Promise<AmqpConnection> {
  // amqplib's recovery knows one address, but reads it anew for each attempt.
  let index = Math.floor(Math.random() * nodes.length);
  const target = { ...nodes[index] };
  const sockets = new AbortController();
  const socketOptions = {
    ...tls,
    signal: sockets.signal,
    noDelay: true,
    timeout: CONNECT_TIMEOUT_MS,
    clientProperties: { connection_name: `oncemq ${purpose}` },
  };
  const model = await amqplib.connect(target, {
    ...socketOptions,
    recovery: { initialDelay: 100, maxDelay: 2000, initialMaxRetries: 2 * nodes.length - 1, waitForConnect: false },
  });

  let up = false;
  let started = false;
  const recovered = (): void => {
    up = true;
    reporter.emit("reconnected", { connection: purpose });
  };
  const down = (what: string) => (cause: unknown) => {
    up = false;
    if (started) reporter.problem(what, cause);
  };
  model.on("reconnect-scheduled", () => {
    Object.assign(target, nodes[++index % nodes.length]);
    // Node keeps a closed socket's listener on the signal. This destroys the old socket, and leaves the signal usable.
    sockets.signal.dispatchEvent(new Event("abort"));
  });
  model.on("connect", ({ connection }) => {
    if (started) recovered();
    up = started = true;
    gatherWrites((connection as unknown as { stream: Writable }).stream);
  });
  model.on("unblocked", recovered);
  model.on("blocked", down("RabbitMQ is blocking publishers"));
  model.on("disconnect", down(`The ${purpose}'s connection to RabbitMQ was lost`));
  model.on("connect-failed", down(`The ${purpose} cannot reconnect to RabbitMQ`));
  model.on("error", () => undefined); // "disconnect" follows, with the same error.

  // Past a limit on channels, the broker closes the connection. amqplib tells the caller only that its channel ended.
  let refusal: Error | undefined;
  model.on("disconnect", (error) => (refusal = (error as { code?: unknown }).code === NOT_ALLOWED ? error : undefined));
  const explain = (error: Error): Promise<never> => Promise.reject((!up && refusal) || error);

  const stopTrying = (): void => {
    void model.close();
    sockets.abort();
  };
  try {
    if (giveUp.aborted) stopTrying();
    giveUp.addEventListener("abort", stopTrying);
    await model.waitForConnect();
  } catch (cause) {
    giveUp.throwIfAborted();
    const addresses = nodes.map(({ hostname, port }) => (port ? `${hostname}:${port}` : hostname)).join(", ");
    throw new Error(`Cannot connect to RabbitMQ at ${addresses}: ${describe(cause)}`, { cause });
  } finally {
    giveUp.removeEventListener("abort", stopTrying);
  }
  return {
    channels: keepingPropertyBytes({
      createChannel: () => model.createChannel().catch(explain),
      createConfirmChannel: () => model.createConfirmChannel().catch(explain),
    }),
    get up() {
      return up;
    },
    async close(timeoutMs) {
      up = started = false;
      await endsWithin(Math.min(timeoutMs, CLOSE_TIMEOUT_MS), model.close());
      sockets.abort(); // A frozen or blocking broker never closes its end, which would keep the process alive.
    },
  };
}

/** amqplib makes a system call for each message. This batches the writes of one tick into one, and adds no delay. */
function gatherWrites(socket: Writable): void {
  const write = socket.write.bind(socket);
  socket.write = (chunk: Buffer): boolean => {
    if (socket.writableCorked === 0) {
      socket.cork();
      process.nextTick(() => socket.uncork());
    }
    return write(chunk);
  };
}

/** Wraps the caller's own connection, which the kit neither monitors nor closes. */
export function borrowConnection(channels: Channels): AmqpConnection {
  // The kit cannot see why. It may be a limit on channels, at which each further attempt would close the connection.
  const refuse = (cause: unknown): Promise<never> =>
    Promise.reject(new Error(`Your AMQP connection opened no channel: ${describe(cause)}`, { cause }));
  return {
    channels: keepingPropertyBytes({
      createChannel: () => channels.createChannel().catch(refuse),
      createConfirmChannel: () => channels.createConfirmChannel(),
    }),
    up: true,
    close: () => Promise.resolve(),
  };
}

function keepingPropertyBytes(channels: Channels): Channels {
  return {
    createChannel: () => channels.createChannel().then(keepPropertyBytes),
    createConfirmChannel: () => channels.createConfirmChannel().then(keepPropertyBytes),
  };
}

/** Whether a call failed on a closed channel. A channel can close before there is a listener for its "close" event. */
export const foundClosed = (error: Error): boolean => error.name === "IllegalOperationError";

/** Closes a channel that may be closed already, or whose broker may not answer. */
export async function closeChannel(channel: { close(): Promise<void> }, timeoutMs = CLOSE_TIMEOUT_MS): Promise<void> {
  await endsWithin(Math.min(timeoutMs, CLOSE_TIMEOUT_MS), channel.close());
}
