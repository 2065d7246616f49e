import { requireInteger } from "../core/limits.ts";

export interface CloseOptions {
  /** The time by which `close()` ends. Handlers and unconfirmed publishes get the first nine tenths. Default: 25,000. */
  timeoutMs?: number;
}

/** Even `timeoutMs: 0` leaves this long to send the last acknowledgements. */
const MIN_CLEANUP_MS = 300;
const MAX_CLEANUP_MS = 3000;

/** Divides the time of one `close()` between its steps, so that a silent server delays none past the end. */
export class CloseDeadline {
  readonly #workEnds: number;
  readonly #cleanupMs: number;

  constructor({ timeoutMs = 25_000 }: CloseOptions) {
    const reserved = Math.min(requireInteger("timeoutMs", timeoutMs, 0) / 10, MAX_CLEANUP_MS);
    this.#workEnds = performance.now() + timeoutMs - reserved;
    this.#cleanupMs = Math.max(reserved, MIN_CLEANUP_MS);
  }

  /** The time left until a step must have ended. */
  left(step: keyof typeof CLEANUP_SHARE): number {
    return Math.max(0, this.#workEnds + this.#cleanupMs * CLEANUP_SHARE[step] - performance.now());
  }
}

const CLEANUP_SHARE = { work: 0, guards: 0.4, channels: 0.7, connections: 0.9, all: 0.95 };
