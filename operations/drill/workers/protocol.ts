/** What the drill and its publisher and consumer processes tell each other, as lines of JSON. */
import type { Commit } from "../chain/workload.ts";
import type { Transfer } from "../ledger/workload.ts";

/** The descriptor on which a worker reports. Nothing else writes to it, so it stays blocking. */
export const REPORT_FD = 3;

/** The moments in a message's life at which a consumer can be struck. */
export const CONSUMER_MOMENTS = ["before the write", "after the write", "before the ack"] as const;
export type Moment = (typeof CONSUMER_MOMENTS)[number] | "before a confirm is noted" | "before a row is deleted";

export interface Strike {
  is: "strike";
  by: "SIGKILL" | "SIGSTOP" | "cut";
  moment: Moment;
}

/** One publish of a transfer. */
export interface Send {
  ticket: number;
  transfer: Transfer;
  resend: boolean;
}

export type Order = Strike | { is: "send"; sends: Send[] } | { is: "stall"; ms: number } | Commit | { is: "hand over" };

/** A process's memory after a garbage collection, and how long the process has run. */
export interface Memory {
  heapBytes: number;
  rssBytes: number;
  ageMs: number;
}

export type News =
  | { is: "ready" }
  | { is: "struck"; at: number }
  /** The broker has the message. With `stoppedBy`, it called this copy a duplicate. */
  | { is: "accepted"; ticket: number; stoppedBy?: string }
  | { is: "refused"; ticket: number }
  /** A delivery is finished with. With `stoppedBy`, a guard kept it from the handler. */
  | { is: "settled"; transfer: number; stoppedBy?: string }
  | { is: "retried" }
  | { is: "memory"; memory: Memory }
  /** Something happened to this transfer after which a guard without a transaction may repeat it. */
  | { is: "doubt"; transfer: number; cause: Doubt };

export type Doubt = "lost-lease" | "unanswered-write";
