import { randomBytes } from "node:crypto";
import type { GuardHost, Job } from "../../core/guard.ts";
import type { RedisScript } from "./script.ts";

export interface Lease {
  readonly job: Job;
  readonly key: string;
  readonly token: string;
  /** When the claim or its last renewal was sent. Redis started counting later, so this errs on the early side. */
  renewedAt: number;
  lost: boolean;
}

/** Keeps one guard's claims alive while their handlers run, on a single timer. */
export class Leases {
  readonly #script: RedisScript;
  readonly #leaseMs: number;
  readonly #host: GuardHost;
  readonly #onLost: (job: Job) => void;
  readonly #held = new Set<Lease>();
  readonly #owner = randomBytes(12).toString("base64url");
  #count = 0;

  constructor(script: RedisScript, leaseMs: number, host: GuardHost, onLost: (job: Job) => void) {
    this.#script = script;
    this.#leaseMs = leaseMs;
    this.#host = host;
    this.#onLost = onLost;
    const timer = setInterval(() => this.#renew(), leaseMs / 6).unref();
    host.closed.addEventListener("abort", () => clearInterval(timer));
  }

  create(job: Job, key: string): Lease {
    return { job, key, token: this.#owner + (this.#count++).toString(36), renewedAt: performance.now(), lost: false };
  }

  hold(lease: Lease): void {
    this.#held.add(lease);
  }

  drop(lease: Lease): void {
    this.#held.delete(lease);
  }

  lose(lease: Lease): void {
    this.#held.delete(lease);
    if (lease.lost) return;
    lease.lost = true;
    this.#onLost(lease.job);
  }

  /** Never fails: a claim that cannot be released expires. So does that of a handler that may still be running. */
  async release(lease: Lease): Promise<void> {
    this.#held.delete(lease);
    if (!lease.job.abandoned) await this.#script.run("release", lease.key, lease.token).catch(() => undefined);
  }

  #renew(): void {
    const now = performance.now();
    for (const lease of this.#held) {
      const ageMs = now - lease.renewedAt;
      // A process that was paused, or cut off from Redis, must not wait for an answer to learn this.
      if (ageMs >= this.#leaseMs) this.lose(lease);
      else if (ageMs >= this.#leaseMs / 6) {
        this.#script.run("renew", lease.key, lease.token).then(
          (reply) => {
            if (reply === 1) lease.renewedAt = now;
            else if (this.#held.has(lease)) this.lose(lease);
          },
          (error) => this.#host.storeError("redis", error),
        );
      }
    }
  }
}
