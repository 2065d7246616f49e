import { PublishError } from "../core/errors.ts";

/** One publish of a key. Pass it to `done` once it has its result, whether or not it has started. */
export interface Turn {
  start(): void;
  /** Fails it without a send, because earlier publishes of its key failed with this error. */
  refuse(cause: PublishError): void;
}

interface Line {
  waiting: Set<Turn>;
  running: number;
  /** The result of the running publishes shows that the waiting ones can all start together. */
  releasesAll: boolean;
  refusals: number;
}

/** After this many refusals in a row, the waiting publishes fail too, and do not each try in turn until they time out. */
const MAX_REFUSALS = 2;

/**
 * Orders the publishes of one broker key. A copy that is sent while the first is unconfirmed would be called a duplicate
 * of a message that may yet be refused, so it waits. Once a copy is stored, all that waited for it can go at once.
 */
export class SameKeyPublishes {
  readonly #lines = new Map<string, Line>();

  add(key: string, turn: Turn): void {
    const line = this.#lines.get(key);
    if (line) return void line.waiting.add(turn);
    this.#lines.set(key, { waiting: new Set(), running: 1, releasesAll: false, refusals: 0 });
    turn.start();
  }

  done(key: string, turn: Turn, error?: Error): void {
    const line = this.#lines.get(key);
    if (!line || line.waiting.delete(turn)) return;
    const failure = error instanceof PublishError ? error : undefined;
    // Where one duplicate is unproven, so is the next, and none can be reported wrongly.
    line.releasesAll ||= !error || failure?.code === "unproven";
    if (--line.running > 0) return;

    const refused = !line.releasesAll && (failure?.code === "refused" || failure?.code === "unroutable");
    line.refusals = refused ? line.refusals + 1 : 0;
    if (failure && line.refusals >= MAX_REFUSALS) for (const each of line.waiting) each.refuse(failure);
    const [first] = line.waiting;
    if (!first) return void this.#lines.delete(key);

    const next = line.releasesAll ? [...line.waiting] : [first];
    for (const each of next) line.waiting.delete(each);
    line.running = next.length;
    line.releasesAll = false;
    for (const each of next) each.start();
  }
}
