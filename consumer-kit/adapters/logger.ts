import type { EventEmitter } from "node:events";
import type { KitEvents } from "../core/events.ts";
import { redact } from "../core/redact.ts";

type Log = (fields: object, message: string) => void;

/** A pino logger, or any other whose methods take an object and then a message. */
export interface Logger {
  info: Log;
  warn: Log;
  error: Log;
}

/** An outage fails every held message again each second, so one line stands for all of its failures in this time. */
const REPEAT_MS = 10_000;

/** Logs a kit's events. No line holds a body, a key, a header or an error object. */
export function logEvents(kit: EventEmitter<KitEvents>, logger: Logger): void {
  if (!(["info", "warn", "error"] as const).every((level) => typeof logger[level] === "function")) {
    throw new TypeError("logger must have the methods info, warn and error, as pino does");
  }
  const recent = new Set<string>();
  const isNew = (subject: string): boolean => {
    if (recent.has(subject)) return false;
    setTimeout(() => recent.delete(subject), REPEAT_MS).unref();
    return recent.add(subject).has(subject);
  };
  const inOutage = new Set<string>();

  kit.on("outcome", (event) => {
    const { queue, messageId, attempt } = event;
    if (event.status !== "busy" && inOutage.delete(queue)) {
      logger.info({ queue, messageId }, "The consumer has recovered, and finishes messages again");
    }
    if (event.status !== "retried" && event.status !== "parked") return;
    const fields = { queue, messageId, attempt, reason: event.reason, error: redact(event.error) };
    if (event.status === "retried") logger.warn({ ...fields, delayMs: event.delayMs }, "A message will be retried");
    else logger.error(fields, "A message was parked");
  });
  kit.on("storeError", ({ queue, messageId, error }) => {
    if (!isNew(`${queue} ${error.store}`)) return;
    inOutage.add(queue);
    logger.warn({ queue, messageId, store: error.store, error: redact(error) }, "A store is unavailable");
  });
  kit.on("problem", (error) => {
    const text = redact(error);
    if (isNew(text)) logger.warn({}, text);
  });
  kit.on("publishFailed", ({ exchange, routingKey, error: { messageId, code } }) => {
    if (isNew(`${exchange} ${code}`)) logger.warn({ exchange, routingKey, messageId, code }, "A publish failed");
  });
  kit.on("subscription", ({ queue, active }) => {
    logger.info({ queue }, active ? "The consumer is subscribed" : "The consumer is no longer subscribed");
  });
  kit.on("stall", ({ queue, stalled }) => stalled || logger.info({ queue }, "The consumer is no longer stalled"));
  kit.on("reconnected", ({ connection }) => logger.info({ connection }, "The connection to RabbitMQ has recovered"));
}
