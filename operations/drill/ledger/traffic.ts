import { Load, type Tally } from "../load.ts";
import type { Doubt, News, Send } from "../workers/protocol.ts";
import type { Worker } from "../workers/worker.ts";
import { type Route, ROUTE_NAMES, type Transfer, transferOf } from "./workload.ts";

/** A transfer, and what the workers have said about it. Times are in milliseconds since 1970. */
export interface Issued extends Transfer {
  issuedAt: number;
  /** Whether a publisher was told that the broker has it. */
  accepted: boolean;
  acceptedAt?: number;
  settled: boolean;
  doubt?: Doubt;
}

export interface LedgerTally extends Tally {
  /** Every publish, with copies, resends and replays. */
  published: number;
}

/** A route that has this many publishes unanswered gets no new transfers, and catches up afterwards. */
const WINDOW = 500;
const RESEND_AFTER_MS = 1000;

/** The publishers' outbox: it issues transfers, and has each publish sent again until it is accepted. */
export class Traffic extends Load {
  readonly routes = ROUTE_NAMES.length;
  readonly transfers = new Map<number, Issued>();
  readonly tally: LedgerTally = { published: 0, retried: 0, stopped: {} };
  readonly #counts = new Map(ROUTE_NAMES.map((route) => [route, 0]));
  /** Publishes that are not accepted yet. One without a publisher waits for its time. */
  readonly #open = new Map<number, { send: Send; dueAt: number; publisher?: Worker }>();
  #copies: { transfer: Transfer; dueAt: number }[] = [];
  #tickets = 0;
  #surged = 0;

  get size(): number {
    return this.transfers.size;
  }

  isBehind(issuedBy: number): boolean {
    return [...this.transfers.values()].some(({ settled, issuedAt }) => !settled && issuedAt <= issuedBy);
  }

  get unanswered(): number {
    return this.#open.size + this.#copies.length;
  }

  /** Brings each route up to this many transfers besides the surges, as far as its window allows. */
  issueUpTo(count: number): void {
    const open = [...this.#open.values()];
    for (const [route, issued] of this.#counts) {
      const room = WINDOW - open.filter(({ send }) => send.transfer.route === route).length;
      this.#issue(route, Math.min(count + this.#surged - issued, room));
    }
    this.dispatch();
  }

  /** Issues this many more on each route at once. */
  surge(count: number): void {
    this.#surged += count;
    for (const route of ROUTE_NAMES) this.#issue(route, count);
    this.dispatch();
  }

  /** Hands the publishers what is due, and the copies that are due by `copiesUntil`. */
  dispatch(copiesUntil = Date.now()): void {
    this.#copies = this.#copies.filter(({ transfer, dueAt }) => dueAt > copiesUntil || void this.#enqueue(transfer));
    const publishers = [...this.publishers];
    const due = [...this.#open.values()].filter(({ publisher, dueAt }) => !publisher && dueAt <= Date.now());
    publishers.forEach((publisher, index) => {
      const share = due.filter(({ send }) => send.ticket % publishers.length === index);
      for (const each of share) each.publisher = publisher;
      this.tally.published += share.length;
      if (share.length > 0) publisher.send({ is: "send", sends: share.map(({ send }) => send) });
    });
  }

  hearPublisher(news: News, publisher: Worker): void {
    if (news.is === "ready") {
      this.publishers.add(publisher);
      // What its predecessor took and never answered may or may not have reached the broker.
      for (const each of this.#open.values()) if (each.publisher === publisher) this.#sendAgain(each.send, 0);
    }
    if (news.is !== "accepted" && news.is !== "refused") return;
    const send = this.#open.get(news.ticket)?.send;
    if (!send) return;
    if (news.is === "refused") return this.#sendAgain(send, RESEND_AFTER_MS);
    this.#open.delete(send.ticket);
    this.progress(news.stoppedBy);
    const { transfer } = send;
    const issued = this.transfers.get(transfer.id) as Issued;
    if (!issued.accepted && transfer.copyAfterMs !== undefined) {
      this.#copies.push({ transfer, dueAt: Date.now() + transfer.copyAfterMs });
    }
    issued.accepted = true;
    issued.acceptedAt ??= Date.now();
  }

  hearConsumer(news: News): void {
    if (news.is === "retried") {
      this.tally.retried++;
      this.progress();
    }
    if (news.is !== "settled" && news.is !== "doubt") return;
    const issued = this.transfers.get(news.transfer) as Issued;
    if (news.is === "doubt") return void (issued.doubt ??= news.cause);
    issued.settled = true;
    this.progress(news.stoppedBy);
  }

  #issue(route: Route, count: number): void {
    for (let i = 0; i < count; i++) {
      const index = this.#counts.get(route) ?? 0;
      this.#counts.set(route, index + 1);
      const transfer = transferOf(this.seed, route, index);
      this.transfers.set(transfer.id, { ...transfer, issuedAt: Date.now(), accepted: false, settled: false });
      this.#enqueue(transfer);
    }
  }

  #enqueue(transfer: Transfer): void {
    const ticket = this.#tickets++;
    this.#open.set(ticket, { send: { ticket, transfer, resend: false }, dueAt: 0 });
  }

  #sendAgain(send: Send, afterMs: number): void {
    this.#open.set(send.ticket, { send: { ...send, resend: true }, dueAt: Date.now() + afterMs });
  }
}
