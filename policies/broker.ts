import type { BrokerObjects } from "../topology/broker-objects.ts";
import type { BrokerDescription, CheckInput } from "./input.ts";

/** What a rule can ask about the objects around the one that it judges. */
export class Broker {
  readonly objects: BrokerObjects;
  readonly description: BrokerDescription;

  constructor(readonly input: CheckInput) {
    const empty = { vhosts: [], exchanges: [], queues: [], bindings: [], policies: [], permissions: [] };
    this.objects = { ...empty, ...input.objects };
    this.description = input.broker ?? {};
  }
}
