import type { Interceptor } from "../core/interceptor.ts";
import { ConfirmSender } from "./confirm-sender.ts";
import type { AmqpConnection } from "./connection.ts";
import { Probe } from "./probe.ts";
import { AmqpSubscription, type SubscribeOptions, type Subscription, type SubscriptionEvents } from "./subscription.ts";

export type Sender = Pick<ConfirmSender, "send" | "withdraw" | "close">;
export type QueueProbe = Pick<Probe, "ask" | "close">;

/** All that publishers and consumers ask of a broker connection. While it is down, their calls wait for the next one. */
export interface Transport {
  /** Connected, and not blocked by a broker alarm. */
  readonly up: boolean;
  subscribe(queue: string, options: SubscribeOptions, events: SubscriptionEvents): Promise<Subscription>;
  /** Publishes with confirms, at most `window` of them unconfirmed. */
  sender(window: number): Sender;
  probe(queue: string): QueueProbe;
  /** Closes politely if the broker answers within `timeoutMs`, and drops the socket otherwise. */
  close(timeoutMs: number): Promise<void>;
}

export function amqpTransport(connection: AmqpConnection, aroundWrite?: Interceptor["write"]): Transport {
  const { channels } = connection;
  return {
    get up() {
      return connection.up;
    },
    subscribe: (...args) => AmqpSubscription.open(channels, ...args),
    sender: (window) => new ConfirmSender(channels, window, aroundWrite),
    probe: (queue) => new Probe(channels, queue),
    close: (timeoutMs) => connection.close(timeoutMs),
  };
}
