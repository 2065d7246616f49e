import { hash } from "node:crypto";
import type { Message as Delivery } from "amqplib";
import { UnusableError } from "../core/errors.ts";
import type { GuardHost, StartCounter } from "../core/guard.ts";
import { endsWithin } from "../core/timing.ts";
import { fileStartCounter } from "../stores/file-starts.ts";
import { redisStartCounter } from "../stores/redis/starts.ts";

/** A message that was running at this many deaths of a process is a suspect, and runs beside no other suspect. */
const DEATHS_TO_SUSPECT = 2;
/** A suspect that was the only one running at this many deaths is parked. */
const DEATHS_TO_PARK = 5;
/** How long a message waits for a store or the broker on behalf of crash detection. */
const WAIT_MS = 3000;

/** Ends when every suspect that has started in this process has ended, whichever consumer it belongs to. */
let suspects: Promise<unknown> = Promise.resolve();

/** Names a message without decoding it, since decoding may be what kills the process. */
export const crashIdOf = ({ properties, content }: Delivery): string =>
  hash("sha256", `${hash("sha256", content)}${properties.messageId}`, "base64url");

/**
 * Finds the message that kills the process. The broker cannot: it counts a delivery against every prefetched message,
 * and on a classic queue counts nothing. So the start of a redelivered message is recorded outside the process, and the
 * record is removed when its work ends in any way. A record that remains stands for one death.
 */
export class CrashDetector {
  readonly #host: GuardHost;
  #counter: StartCounter | Promise<StartCounter> | undefined;
  /** For each start that is recorded now, the function that removes its record. */
  readonly #open = new Set<() => Promise<void>>();
  #stopped = false;

  /** Without a counter of the guard's, starts are counted in the kit's Redis, or else in temporary files. */
  constructor(host: GuardHost, counter: StartCounter | undefined) {
    this.#host = host;
    this.#counter = counter;
  }

  /**
   * Runs `work`, or calls `park` in its place if `work` has killed too many processes. The records are kept until the
   * message is parked, because the next suspect may kill this process too.
   */
  watch<T>(id: string, work: () => T | Promise<T>, park: (error: Error) => Promise<void>): Promise<T | undefined> {
    const alone = async (deaths: number): Promise<T | undefined> => {
      if (deaths < DEATHS_TO_PARK) return work();
      const cause = `The process died ${deaths} times in a row while it handled this message`;
      await endsWithin(WAIT_MS, park(new UnusableError("handler-error", cause)));
      return undefined;
    };
    return this.#counted(id, (deaths) => {
      if (deaths < DEATHS_TO_SUSPECT) return work();
      const result = suspects.then(() => this.#counted(`${id}:alone`, alone));
      suspects = result.catch(() => undefined);
      return result;
    });
  }

  /** Call it when the consumer starts to close: work that the close cuts short has not killed the process. */
  stop(): void {
    this.#stopped = true;
    for (const forget of this.#open) this.#host.waitUntil(forget());
  }

  async #counted<T>(id: string, work: (deaths: number) => T | Promise<T>): Promise<T> {
    if (this.#stopped) return work(0);
    const { consumer } = this.#host;
    this.#counter ??= this.#host.redis().then(
      (client) => redisStartCounter(client, consumer),
      () => fileStartCounter(consumer),
    );
    const counter = Promise.resolve(this.#counter);
    // A store that is down must not hold the message up, so this start then goes uncounted.
    const starts = counter.then((each) => each.count(id)).catch(() => 1);
    const forget = async (): Promise<void> => {
      if (!this.#open.delete(forget)) return;
      const forgotten = starts.then(async () => (await counter).forget(id));
      await endsWithin(WAIT_MS, forgotten);
    };
    this.#open.add(forget);
    try {
      return await work((await endsWithin(WAIT_MS, starts)) ? (await starts) - 1 : 0);
    } finally {
      await forget();
    }
  }
}
