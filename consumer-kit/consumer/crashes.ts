import { hash } from "node:crypto";
import type { Message as Delivery } from "amqplib";
import { UnusableError } from "../core/errors.ts";
import type { GuardHost, StartCounter } from "../core/guard.ts";
import { endsWithin } from "../core/timing.ts";
import { fileStartCounter } from "../stores/file-starts.ts";
import { redisStartCounter } from "../stores/redis/starts.ts";

/** A message that was running at this many deaths of a process is a suspect, and runs beside no other suspect. */
const DEATHS_TO_SUSPECT = 2;
/** A suspect is parked once it has been running at this many in all. */
const DEATHS_TO_PARK = 7;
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
 * record is removed when its work ends in any way. A record that remains stands for one death, and the next start takes
 * the next number.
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
    const from = (deaths: number): Promise<T | undefined> =>
      deaths === DEATHS_TO_PARK
        ? this.#park(id, park)
        : this.#recorded(`${id}:${deaths}`, work, () =>
            deaths + 1 === DEATHS_TO_SUSPECT ? alone() : from(deaths + 1),
          );
    const alone = (): Promise<T | undefined> => {
      const result = suspects.then(() => from(DEATHS_TO_SUSPECT));
      suspects = result.catch(() => undefined);
      return result;
    };
    return from(0);
  }

  /** Call it when the consumer starts to close: work that the close cuts short has not killed the process. */
  stop(): void {
    this.#stopped = true;
    for (const forget of this.#open) this.#host.waitUntil(forget());
  }

  /** Runs `work` under a new record, or calls `taken` if that record is left from an earlier start. */
  async #recorded<T>(name: string, work: () => T | Promise<T>, taken: () => Promise<T>): Promise<T> {
    if (this.#stopped) return work();
    // A store that is down must not hold the message up, so this start then goes unrecorded.
    const isNew = this.#use((counter) => counter.count(name)).then((count = 1) => count === 1);
    const forget = async (): Promise<void> => {
      if (!this.#open.delete(forget)) return;
      await endsWithin(
        WAIT_MS,
        isNew.then((ours) => (ours ? this.#use((counter) => counter.forget(name)) : undefined)),
      );
    };
    this.#open.add(forget);
    try {
      return await ((await endsWithin(WAIT_MS, isNew)) && !(await isNew) ? taken() : work());
    } finally {
      await forget();
    }
  }

  async #park(id: string, park: (error: Error) => Promise<void>): Promise<undefined> {
    const cause = `The process died ${DEATHS_TO_PARK} times while it handled this message`;
    const names = Array.from({ length: DEATHS_TO_PARK }, (_, deaths) => `${id}:${deaths}`);
    const parked = park(new UnusableError("handler-error", cause));
    await endsWithin(
      WAIT_MS,
      parked.then(() => this.#use((counter) => Promise.all(names.map((name) => counter.forget(name))))),
    );
  }

  /** Resolves with nothing if the store fails. */
  async #use<T>(operation: (counter: StartCounter) => Promise<T>): Promise<T | undefined> {
    const { consumer } = this.#host;
    this.#counter ??= this.#host.redis().then(
      (client) => redisStartCounter(client, consumer),
      () => fileStartCounter(consumer),
    );
    return operation(await this.#counter).catch(() => undefined);
  }
}
