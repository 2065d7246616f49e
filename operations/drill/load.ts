import type { Worker } from "./workers/worker.ts";

/** A workload's source of transfers, as the run and the faults see it. Times are in milliseconds since 1970. */
export abstract class Load {
  abstract readonly routes: number;
  abstract readonly tally: Tally;
  /** How many transfers count towards `--messages`. */
  abstract readonly size: number;
  /** How many publishes or commits still have no answer. */
  abstract readonly unanswered: number;
  /** When a transfer last moved on, or a fault ended. */
  progressAt = Date.now();
  /** Those that are ready for more. */
  protected readonly publishers = new Set<Worker>();

  constructor(protected readonly seed: number) {}

  /** Brings each route up to this many transfers besides the surges, unless too many are under way. */
  abstract issueUpTo(count: number): void;
  /** Issues this many more on each route at once. */
  abstract surge(count: number): void;
  /** Hands the publishers what is due by then. */
  abstract dispatch(until: number): void;
  /** Whether a transfer that was issued by then is still under way. */
  abstract isBehind(issuedBy: number): boolean;

  /** Gives a publisher nothing more until it says that it is ready again. */
  withdraw(publisher: Worker): void {
    this.publishers.delete(publisher);
  }

  protected progress(stoppedBy?: string): void {
    this.progressAt = Date.now();
    if (stoppedBy) this.tally.stopped[stoppedBy] = (this.tally.stopped[stoppedBy] ?? 0) + 1;
  }
}

/** What the workers have reported. It decides nothing. */
export interface Tally {
  /** Deliveries that went to a delay queue. */
  retried: number;
  /** Copies stopped, by layer. */
  stopped: Record<string, number>;
}
