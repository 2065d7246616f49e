import type { RowResult, Sequence } from "../stores/outbox-claims.ts";
import type { OutboxRow } from "../stores/outbox-table.ts";
import type { RowSender } from "./row-sender.ts";

/** The rows that one transaction claimed. */
export interface Claim {
  token: number;
  /** By this process's clock, a time before the claim or its last renewal reached the database. */
  renewedAt: number;
  /** The rows that have no result yet. */
  rows: Map<string, OutboxRow>;
}

const MAX_ROWS = 4000;
const MAX_BYTES = 32 * 2 ** 20;
const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 30_000;
/** A failed row is still tried, since someone may create its exchange or its binding. */
const MAX_FAILED_RETRY_MS = 300_000;

const sizeOf = ({ body, options }: OutboxRow): number => body.length + options.length;

/** Sends claimed rows, and keeps their results until the relay has written them to the table. */
export class InFlight {
  readonly claims = new Set<Claim>();
  readonly results: RowResult[] = [];
  readonly #sender: RowSender;
  readonly #leaseMs: number;
  /** Called when there is room again, or nothing is in flight any more. */
  readonly #onProgress: () => void;
  #rows = 0;
  #bytes = 0;
  /** Rows that have not started are given back. */
  stopped = false;

  constructor(sender: RowSender, leaseMs: number, onProgress: () => void) {
    this.#sender = sender;
    this.#leaseMs = leaseMs;
    this.#onProgress = onProgress;
  }

  get hasRoom(): boolean {
    return this.#rows < MAX_ROWS && this.#bytes < MAX_BYTES;
  }

  get idle(): boolean {
    return this.#rows === 0 && this.results.length === 0;
  }

  start(claim: Claim, sequences: Sequence[]): void {
    if (claim.rows.size > 0) this.claims.add(claim);
    this.#rows += claim.rows.size;
    for (const row of claim.rows.values()) this.#bytes += sizeOf(row);
    for (const sequence of sequences) void this.#sendInOrder(claim, sequence);
  }

  /**
   * Sends a row only when the one before it is stored. Every relay does so, and so the first copies of a key's rows
   * are stored in order, whatever a relay that has lost its claim still sends.
   */
  async #sendInOrder(claim: Claim, { orderKey, ids }: Sequence): Promise<void> {
    let blocked = false;
    for (const id of ids) {
      const row = claim.rows.get(id);
      // Another relay or an operator has deleted it.
      if (!row) continue;
      blocked ||= this.stopped || performance.now() > claim.renewedAt + this.#leaseMs;
      const refusal = blocked ? undefined : await this.#sender.send(row);
      if (refusal) {
        const retryMs = Math.min(
          FIRST_RETRY_MS * 2 ** (row.tries - 1),
          refusal.failed ? MAX_FAILED_RETRY_MS : MAX_RETRY_MS,
        );
        this.results.push({ id, orderKey, claim: claim.token, status: "refused", ...refusal, retryMs });
        blocked = true;
      } else this.results.push({ id, orderKey, claim: claim.token, status: blocked ? "unsent" : "stored" });
      this.#finish(claim, row);
    }
  }

  #finish(claim: Claim, row: OutboxRow): void {
    const hadRoom = this.hasRoom;
    claim.rows.delete(row.id);
    if (claim.rows.size === 0) this.claims.delete(claim);
    this.#rows--;
    this.#bytes -= sizeOf(row);
    if (this.#rows === 0 || hadRoom !== this.hasRoom) this.#onProgress();
  }
}
