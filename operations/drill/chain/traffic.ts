import { Load, type Tally } from "../load.ts";
import { STALL_MS } from "../queues.ts";
import type { News } from "../workers/protocol.ts";
import type { Worker } from "../workers/worker.ts";
import { type Commit, paymentOf, rollsBack } from "./workload.ts";

export interface ChainTally extends Tally {
  /** Transfers that the first service rolled back on purpose. */
  rolledBack: number;
}

const TRANSFERS_PER_COMMIT = 10;
/** With this many transfers under way, only a surge adds more. So the chain runs at the pace of its slowest service. */
const WINDOW = 2000;

/**
 * Has the first service commit transfers. None is ever tried twice: if a commit fails or its process dies, the
 * database alone says whether the transfer exists.
 */
export class ChainTraffic extends Load {
  readonly routes = 1;
  readonly tally: ChainTally = { rolledBack: 0, retried: 0, stopped: {} };
  /** The transfers whose commit MySQL has confirmed. */
  readonly confirmed: number[] = [];
  readonly #open = new Map<number, { commit: Commit; service?: Worker }>();
  /** When each transfer that has yet to reach the last service was issued, oldest first. */
  readonly #underWay = new Map<number, number>();
  #issued = 0;
  #surged = 0;
  #tickets = 0;

  get size(): number {
    return this.confirmed.length;
  }

  get unanswered(): number {
    return this.#open.size;
  }

  issueUpTo(count: number): void {
    // A lost transfer never arrives, and must not fill the window for good.
    for (const [id, issuedAt] of this.#underWay) {
      if (Date.now() - issuedAt < STALL_MS) break;
      this.#underWay.delete(id);
    }
    const [due, room] = [count + this.#surged - this.#issued, WINDOW - this.#underWay.size];
    if (room >= TRANSFERS_PER_COMMIT) this.#issue(Math.min(due, room));
    this.dispatch();
  }

  surge(count: number): void {
    this.#surged += count;
    this.#issue(count);
    this.dispatch();
  }

  dispatch(): void {
    const services = [...this.publishers];
    for (const [ticket, open] of this.#open) {
      if (open.service) continue;
      open.service = services[ticket % services.length];
      open.service?.send(open.commit);
    }
  }

  isBehind(issuedBy: number): boolean {
    const [oldest = Infinity] = this.#underWay.values();
    return oldest <= issuedBy;
  }

  /** Takes the news of the first service. */
  hearPayments(news: News, service: Worker): void {
    if (news.is === "ready") {
      this.publishers.add(service);
      for (const open of this.#open.values()) if (open.service === service) this.#abandon(open.commit);
    }
    if (news.is !== "accepted" && news.is !== "refused") return;
    const commit = this.#open.get(news.ticket)?.commit;
    if (!commit) return;
    if (news.is === "refused") return this.#abandon(commit);
    this.progress();
    if (commit.rollBack) {
      this.tally.rolledBack += commit.payments.length;
      return this.#abandon(commit);
    }
    this.#open.delete(commit.ticket);
    this.confirmed.push(...commit.payments.map(({ id }) => id));
  }

  /** Takes the news of the other two. */
  hearConsumer(news: News, isLast: boolean): void {
    if (news.is !== "retried" && news.is !== "settled") return;
    this.progress(news.is === "settled" ? news.stoppedBy : undefined);
    if (news.is === "retried") return void this.tally.retried++;
    if (isLast) this.#underWay.delete(news.transfer);
  }

  #issue(count: number): void {
    const issuedAt = Date.now();
    for (let left = count; left > 0; left -= TRANSFERS_PER_COMMIT) {
      const length = Math.min(left, TRANSFERS_PER_COMMIT);
      const payments = Array.from({ length }, () => paymentOf(this.seed, this.#issued++));
      for (const { id } of payments) this.#underWay.set(id, issuedAt);
      const ticket = this.#tickets++;
      const rollBack = rollsBack(this.seed, ticket);
      this.#open.set(ticket, { commit: { is: "commit", ticket, payments, issuedAt, rollBack } });
    }
  }

  #abandon({ ticket, payments }: Commit): void {
    this.#open.delete(ticket);
    for (const { id } of payments) this.#underWay.delete(id);
  }
}
