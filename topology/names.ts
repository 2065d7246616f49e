import { formatDuration } from "./duration.ts";

// These names are stored on brokers and in Pulumi state. Changing one replaces the object.

/** Both the exchange that collects unroutable messages and the queue that keeps them. */
export const UNROUTABLE = "oncemq.unroutable";

/** Routing keys of a queue's retry exchange. */
export const READY_KEY = "ready";
export const PARKED_KEY = "parked";
export const delayKey = (delayMs: number): string => `delay.${formatDuration(delayMs)}`;

export const retryExchange = (queue: string): string => `${queue}.retry`;
export const delayQueue = (queue: string, delayMs: number): string => `${queue}.${delayKey(delayMs)}`;
export const parkedQueue = (queue: string): string => `${queue}.parked`;

/** Named after its settings, so that a new window is a new exchange, bound before the old one goes. */
export const dedupeExchange = (exchange: string, windowMs: number, maxKeys: number): string =>
  `${exchange}.dedupe.${formatDuration(windowMs)}.${maxKeys}`;
/** Likewise. The gates of one queue share its keys, and the plugin requires the queue's name and a dot first. */
export const gate = (queue: string, windowMs: number, maxKeys: number): string =>
  `${queue}.gate.${windowMs}.${maxKeys}`;
export const routingExchange = (exchange: string): string => `${exchange}.routed`;

/** Users are shared by all vhosts of a broker, so two topologies may each have an app of one name. */
export const appUser = (vhost: string, app: string): string => (vhost === "/" ? app : `${vhost}.${app}`);
