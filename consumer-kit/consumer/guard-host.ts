import { describe, StoreError } from "../core/errors.ts";
import type { Reporter } from "../core/events.ts";
import type { GuardHost, GuardOutbox } from "../core/guard.ts";
import type { Clients } from "../stores/clients.ts";
import type { Plan } from "./options.ts";

/** What a consumer offers its guard. `background` collects the work that `close()` waits for. */
export function guardHost(
  { queue, name, concurrency, redisNames }: Pick<Plan, "queue" | "name" | "concurrency" | "redisNames">,
  { clients, reporter, outbox }: { clients: Clients; reporter: Reporter; outbox?: GuardOutbox },
  closed: AbortSignal,
  background: Set<Promise<unknown>>,
): GuardHost {
  return {
    consumer: name,
    concurrency,
    backed: false,
    closed,
    database: clients.database,
    outbox,
    redisNames,
    redis: () => clients.redis(),
    mysql: () => clients.mysql(),
    storeError: (store, cause) =>
      reporter.storeError(queue, cause instanceof StoreError ? cause : new StoreError(store, cause)),
    problem: (what, cause, jobs = []) => {
      const ids = jobs.map(({ message, key }) => JSON.stringify(message.messageId ?? key));
      const subject = ids.length > 0 ? `, message ${ids.slice(0, 10).join(", ")}` : "";
      reporter.problem(
        `${what} (queue "${queue}")`,
        subject ? new Error(`${describe(cause)}${subject}`, { cause }) : cause,
      );
    },
    leaseLost: ({ key }, layer) => reporter.emit("leaseLost", { queue, key, layer }),
    waitUntil: (work) => {
      const forget = (): void => void background.delete(ended);
      const ended: Promise<void> = work.then(forget, forget);
      background.add(ended);
    },
  };
}
