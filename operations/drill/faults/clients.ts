/** Faults of the drill's own processes. Each process strikes itself when a message reaches the chosen moment. */
import { setTimeout as sleep } from "node:timers/promises";
import type { ClientFaultKind } from "../options.ts";
import { CONSUMER_MOMENTS, type Moment } from "../workers/protocol.ts";
import type { Worker } from "../workers/worker.ts";
import { type Blow, FREEZE_MS, type Injector, inTurn, type Scene, stir } from "./scene.ts";

/** These two step through every pair of a moment and a consumer. */
const momentOf = (turn: number): Moment => inTurn(CONSUMER_MOMENTS, turn);
const consumerOf = ({ consumers }: Scene, turn: number): Worker =>
  inTurn(consumers, turn + Math.floor(turn / CONSUMER_MOMENTS.length));

export const CLIENT_FAULTS: Record<ClientFaultKind, Injector> = {
  "kill-consumer": (scene, turn) => kill(scene, consumerOf(scene, turn), momentOf(turn)),
  "freeze-consumer": (scene, turn) => freeze(scene, consumerOf(scene, turn), momentOf(turn)),
  "kill-publisher": (scene, turn) => kill(scene, inTurn(scene.publishers, turn), "before a confirm is noted"),
  // A relay runs inside its service, so these two also stop that process's transactions and handlers.
  "kill-relay": (scene, turn) => kill(scene, inTurn(scene.relays, turn), "before a row is deleted"),
  "freeze-relay": (scene, turn) => freeze(scene, inTurn(scene.relays, turn), "before a row is deleted"),

  // The servers get no close from a process that stays frozen, as from a host that has lost its power.
  async "vanish-consumer-host"(scene, turn) {
    const consumer = consumerOf(scene, turn);
    return { ...(await freeze(scene, consumer, momentOf(turn))), restore: () => consumer.replace() };
  },

  async "cut-connections"(scene, turn) {
    await stir(scene);
    const cuts = [
      ...scene.publishers.map((publisher) => publisher.strike("cut", "before a confirm is noted")),
      ...scene.consumers.map((consumer, index) => consumer.strike("cut", momentOf(turn + index))),
    ];
    const all = Promise.all(cuts);
    all.catch(() => undefined); // It is awaited in `restore`, unless the first cut has failed already.
    return { target: "every client", at: await Promise.race(cuts), restore: async () => void (await all) };
  },
};

async function kill(scene: Scene, worker: Worker, moment: Moment): Promise<Blow> {
  await stir(scene);
  const at = await worker.strike("SIGKILL", moment);
  scene.traffic.withdraw(worker);
  return { target: `${worker.name}, ${moment}`, at, pid: worker.pid, restore: () => worker.start() };
}

async function freeze(scene: Scene, worker: Worker, moment: Moment): Promise<Blow> {
  await stir(scene);
  const at = await worker.strike("SIGSTOP", moment);
  const restore = (): Promise<void> => sleep(FREEZE_MS, 0, { signal: scene.signal }).then(() => worker.thaw());
  return { target: `${worker.name}, ${moment}`, at, pid: worker.pid, restore };
}
