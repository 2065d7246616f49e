import { defineTopology } from "../../../topology/define.ts";
import type { Topology } from "../../../topology/schema.ts";
import type { DrillOptions } from "../options.ts";
import { draw } from "../random.ts";

/** In the order in which a transfer passes them. Each has a database and two processes. */
export const SERVICES = ["payments", "ledger", "statements"] as const;
export type Service = (typeof SERVICES)[number];

/** The protections that a run can switch off. */
export type Protections = Pick<DrillOptions, "guard" | "outbox" | "order">;

/** Each is the name of an exchange, a routing key and a queue. */
export const TRANSFERS = "transfers";
export const UPDATES = "updates";

export function chainTopology({ order }: Protections): Topology {
  const retry = ["1s", "3s"] as const;
  return defineTopology({
    vhost: "drill",
    exchanges: {
      [TRANSFERS]: { type: "direct", unroutable: "return" },
      [UPDATES]: { type: "direct", unroutable: "return" },
    },
    queues: {
      [TRANSFERS]: {
        type: "quorum",
        dedupe: { window: "1m", maxKeys: 100_000 },
        bind: { [TRANSFERS]: TRANSFERS },
        retry: [...retry],
      },
      // It has no gate, so every copy that a relay sends reaches the guard.
      [UPDATES]: { type: "quorum", ordered: order, bind: { [UPDATES]: UPDATES }, retry: [...retry] },
    },
  });
}

export const QUEUE_ROLES = [
  [TRANSFERS, "the replicated dedup queue's leader"],
  [UPDATES, "the ordered queue's leader"],
] as const;

/** The body of the first service's message. Its message id is `id`, as text. */
export interface Payment {
  id: number;
  account: number;
  amount: number;
  /** This service's first attempt throws after its work, which must be rolled back. */
  failsIn?: Service;
}

/** The body of the second service's message. Its message id is `transfer` and `posting`, joined by a colon. */
export interface Update extends Pick<Payment, "account" | "failsIn"> {
  transfer: number;
  /** Each attempt of the handler makes a new one, so the update of an attempt that was rolled back matches no posting. */
  posting: number;
  /** Counts the account's postings in the order of their commits. */
  version: number;
  balance: number;
}

/** One transaction of the first service. */
export interface Commit {
  is: "commit";
  ticket: number;
  payments: Payment[];
  /** In milliseconds since 1970. */
  issuedAt: number;
  /** The service writes the rows and the messages, and then rolls them back. */
  rollBack: boolean;
}

export const ACCOUNTS = 1000;
const FAILING_SHARE = 0.001;
const ROLLED_BACK_SHARE = 0.03;

export function paymentOf(seed: number, id: number): Payment {
  return {
    id,
    // Two neighbours share an account, so that updates of one account are under way together at any rate.
    account: Math.floor(draw(seed, "account", Math.floor(id / 2)) * ACCOUNTS),
    amount: 1 + Math.floor(draw(seed, "amount", id) * 100_000),
    failsIn: (["ledger", "statements"] as const)[Math.floor(draw(seed, "fails", id) / FAILING_SHARE)],
  };
}

export const rollsBack = (seed: number, ticket: number): boolean => draw(seed, "rollback", ticket) < ROLLED_BACK_SHARE;
