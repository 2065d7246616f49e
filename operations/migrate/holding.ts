import { bind } from "../../infra/clients/bindings.ts";
import { findQueue, liveSettings } from "../../infra/clients/live.ts";
import { api } from "../../infra/clients/management.ts";
import type { Queue } from "../../topology/broker-objects.ts";
import { HIGH_DELIVERY_LIMIT, only } from "../../topology/compile.ts";
import { GATE_TARGET } from "../../topology/gates.ts";
import type { Session } from "../support/session.ts";
import { Stalled } from "./move.ts";

const KEEPS_EVERYTHING = {
  "x-queue-type": "quorum",
  "x-delivery-limit": HIGH_DELIVERY_LIMIT,
  "x-overflow": "reject-publish",
};
const ABOVE_EVERY_POLICY = 1_000_000_000;

/** A queue in which a migration keeps messages, with its exchanges and its policy. */
export class Holding {
  readonly queue: string;
  /** Fanout exchanges: one leads to the holding queue, and one back to the migrated queue. */
  readonly in: string;
  readonly out: string;
  /** Exists only while a queue that has a gate is migrated. No declared queue has a "/". */
  readonly gate: string;
  readonly #session: Session;

  constructor(session: Session, queue: string) {
    this.#session = session;
    this.queue = queue;
    this.in = `${this.queue}.in`;
    this.out = `${this.queue}.out`;
    this.gate = `${this.queue}./gate`;
  }

  async create(): Promise<void> {
    const { management, vhost } = this.#session;
    // An interrupted run of an older release may have left one with other arguments.
    const found = await findQueue(management, vhost, this.queue);
    const queue = found ?? { vhost, name: this.queue, durable: true, auto_delete: false, arguments: KEEPS_EVERYTHING };
    if (!found) await management.put(api`queues/${vhost}/${this.queue}`, queue);
    // Only the highest policy applies, so this one keeps a vhost-wide TTL or limit off the held messages.
    await management.put(api`policies/${vhost}/${this.queue}`, {
      pattern: only([this.queue]),
      priority: ABOVE_EVERY_POLICY,
      "apply-to": "queues",
      definition: { overflow: "reject-publish" },
    });
    const broker = await liveSettings(management, vhost);
    const harmful = broker.limitsDeliveries(queue)
      ? "delivery-limit"
      : (["message-ttl", "expires"].find((key) => broker.setting(queue, key) !== undefined) ??
        broker.lengthLimit(queue));
    if (harmful) throw new Stalled(`An operator policy sets ${harmful} on "${this.queue}", which could lose messages.`);
    await this.bindThrough(this.in, this.queue);
  }

  /** Puts a gate with the settings of `like` in front of the holding queue. */
  async addGate(like: Queue): Promise<void> {
    const { management, vhost } = this.#session;
    if (await findQueue(management, vhost, this.gate)) return;
    const args = { ...like.arguments, [GATE_TARGET]: this.queue };
    await management.put(api`queues/${vhost}/${this.gate}`, { durable: true, arguments: args });
  }

  async bindThrough(exchange: string, queue: string): Promise<void> {
    const { management, vhost } = this.#session;
    await management.put(api`exchanges/${vhost}/${exchange}`, { type: "fanout", durable: true });
    const ends = { source: exchange, destination: queue, destination_type: "queue" } as const;
    await bind(management, { vhost, ...ends, routing_key: "", arguments: {} });
  }

  /** The queue goes last, as it is what marks the migration as unfinished. */
  async remove(): Promise<void> {
    const { management, vhost } = this.#session;
    for (const exchange of [this.in, this.out]) await management.delete(api`exchanges/${vhost}/${exchange}`);
    await management.delete(api`policies/${vhost}/${this.queue}`);
    for (const queue of [this.gate, this.queue]) await management.delete(api`queues/${vhost}/${queue}`);
  }
}
