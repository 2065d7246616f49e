import type { Worker } from "./workers/worker.ts";

/** A workload's source of transfers, as the run and the faults see it. Times are in milliseconds since 1970. */
export interface Load {
  readonly routes: number;
  /** How many transfers count towards `--messages`. */
  readonly size: number;
  /** How many publishes or commits still have no answer. */
  readonly unanswered: number;
  /** When a transfer last moved on. */
  readonly progressAt: number;
  /** Brings each route up to this many transfers besides the surges, unless too many are under way. */
  issueUpTo(count: number): void;
  /** Issues this many more on each route at once. */
  surge(count: number): void;
  /** Hands the publishers what is due by then. */
  dispatch(until: number): void;
  /** Gives a publisher nothing more until it says that it is ready again. */
  withdraw(publisher: Worker): void;
  /** Whether a transfer that was issued by then is still under way. */
  isBehind(issuedBy: number): boolean;
}

/** What the workers have reported. It decides nothing. */
export interface Tally {
  /** Deliveries that went to a delay queue. */
  retried: number;
  /** Copies stopped, by layer. */
  stopped: Record<string, number>;
}
