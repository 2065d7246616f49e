/**
 * Broker objects, in the shape of RabbitMQ's own definitions file. A topology, a definitions file, a live broker and
 * the resources of a Pulumi stack each become this shape, so that rules and comparisons are written once.
 */
export interface BrokerObjects {
  vhosts: Vhost[];
  exchanges: Exchange[];
  queues: Queue[];
  bindings: Binding[];
  policies: Policy[];
  permissions: Permission[];
}

export type Arguments = Record<string, unknown>;

export interface Vhost {
  name: string;
  default_queue_type?: string;
}

export interface Exchange {
  vhost: string;
  name: string;
  type: string;
  durable: boolean;
  auto_delete: boolean;
  internal?: boolean;
  arguments: Arguments;
}

export interface Queue {
  vhost: string;
  name: string;
  durable: boolean;
  auto_delete: boolean;
  arguments: Arguments;
}

export interface Binding {
  vhost: string;
  source: string;
  destination: string;
  destination_type: "queue" | "exchange";
  routing_key: string;
  arguments: Arguments;
}

export interface Policy {
  vhost: string;
  name: string;
  pattern: string;
  "apply-to": string;
  priority: number;
  definition: Arguments;
}

export interface Permission {
  vhost: string;
  user: string;
  configure: string;
  write: string;
  read: string;
}

/** The name of both the queue argument and the exchange type. */
export const DEDUPLICATION = "x-message-deduplication";

/** The queue argument behind `ordered`. */
export const SINGLE_ACTIVE_CONSUMER = "x-single-active-consumer";

const PREDECLARED = {
  "amq.direct": "direct",
  "amq.fanout": "fanout",
  "amq.headers": "headers",
  "amq.match": "headers",
  "amq.topic": "topic",
  "amq.rabbitmq.trace": "topic",
  "amq.rabbitmq.log": "topic",
  "amq.rabbitmq.event": "topic",
};
export type PredeclaredExchange = keyof typeof PREDECLARED;

/** The named exchanges that RabbitMQ or its own plugins create, with their types. No export lists them. */
export const PREDECLARED_EXCHANGES = new Map(Object.entries(PREDECLARED));
