import { setTimeout as sleep } from "node:timers/promises";
import { type Server, start, stop } from "../../infra/supervisor/server.ts";
import type { Load } from "./load.ts";
import type { FaultKind } from "./options.ts";
import type { LocalServers } from "./servers.ts";
import { CONSUMER_MOMENTS } from "./workers/protocol.ts";
import type { Worker } from "./workers/worker.ts";

/** What a fault can strike. */
export interface Scene {
  vhost: string;
  servers: LocalServers;
  publishers: Worker[];
  consumers: Worker[];
  traffic: Load;
  /** The queues whose nodes are struck in turn, each with the words for its node in a report. */
  queues: readonly (readonly [name: string, role: string])[];
  /** Aborts when the drill ends early. A server that was struck is brought back even so. */
  signal: AbortSignal;
}

/** A fault that has happened. */
export interface Blow {
  target: string;
  /** In milliseconds since 1970. */
  at: number;
  /** The consumer process that was killed or frozen. */
  pid?: number;
  /** Brings back what was struck, and resolves once it is whole. */
  restore(): Promise<void>;
}

/** So short that the broker gives up on a frozen consumer, and redelivers its messages, before it thaws. */
export const HEARTBEAT_SECONDS = 4;
/** Longer than three heartbeats, and than the Redis guard's lease. */
const FREEZE_MS = 14_000;
const SURGE = 50;
const BUILD_UP_MS = 1000;

const inTurn = <T>(choices: readonly T[], turn: number): T => choices[turn % choices.length] as T;
/** These two step through every pair of a moment and a consumer. */
const momentOf = (turn: number): (typeof CONSUMER_MOMENTS)[number] => inTurn(CONSUMER_MOMENTS, turn);
const consumerOf = ({ consumers }: Scene, turn: number): Worker =>
  inTurn(consumers, turn + Math.floor(turn / CONSUMER_MOMENTS.length));

export const FAULTS: Record<FaultKind, (scene: Scene, turn: number) => Promise<Blow>> = {
  async "kill-consumer"(scene, turn) {
    const [consumer, moment] = [consumerOf(scene, turn), momentOf(turn)];
    await stir(scene);
    const at = await consumer.strike("SIGKILL", moment);
    return { target: `${consumer.name}, ${moment}`, at, pid: consumer.pid, restore: () => consumer.start() };
  },

  async "freeze-consumer"(scene, turn) {
    const [consumer, moment] = [consumerOf(scene, turn), momentOf(turn)];
    await stir(scene);
    const at = await consumer.strike("SIGSTOP", moment);
    const restore = (): Promise<void> => sleep(FREEZE_MS, 0, { signal: scene.signal }).then(() => consumer.thaw());
    return { target: `${consumer.name}, ${moment}`, at, pid: consumer.pid, restore };
  },

  async "kill-publisher"(scene, turn) {
    const publisher = inTurn(scene.publishers, turn);
    await stir(scene);
    const at = await publisher.strike("SIGKILL", "before a confirm is noted");
    scene.traffic.withdraw(publisher);
    return { target: publisher.name, at, restore: () => publisher.start() };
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

  async "kill-broker-node"(scene, turn) {
    const [queue, role] = inTurn(scene.queues, turn);
    const node = await scene.servers.nodeOf(scene.vhost, queue);
    // Consumers that keep up leave no confirmed message in the queue, and so none for the broker to lose.
    for (const consumer of scene.consumers) consumer.send({ is: "stall", ms: 2 * BUILD_UP_MS });
    scene.traffic.surge(SURGE);
    await sleep(BUILD_UP_MS, 0, { signal: scene.signal });
    const blow = await end(scene, node, "SIGKILL", () => scene.servers.restoreBroker(node));
    return { ...blow, target: `${node.name}, ${role}` };
  },

  async "kill-redis-primary"(scene) {
    const primary = await scene.servers.redisPrimary();
    return end(scene, primary, "SIGKILL", () => scene.servers.restoreRedis(primary));
  },

  async "flush-redis"(scene) {
    await stir(scene);
    const at = Date.now();
    const { name } = await scene.servers.redisPrimary();
    await scene.servers.flushRedis(scene.vhost);
    return { target: name, at, restore: () => Promise.resolve() };
  },

  "restart-mysql": (scene, turn) =>
    end(scene, scene.servers.mysql, inTurn(["SIGKILL", "SIGTERM"], turn), () => start(scene.servers.mysql)),
};

async function end(scene: Scene, server: Server, by: NodeJS.Signals, restore: Blow["restore"]): Promise<Blow> {
  await stir(scene);
  const at = Date.now();
  const stopped = stop(server, by);
  return { target: `${server.name}, by ${by}`, at, restore: () => stopped.then(restore) };
}

/** Sends a few waves of transfers, so that the fault finds some at every stage between publisher and ledger. */
async function stir({ traffic, signal }: Scene): Promise<void> {
  for (const pauseMs of [30, 20, 10]) {
    traffic.surge(SURGE);
    await sleep(pauseMs, 0, { signal });
  }
  traffic.surge(SURGE);
}
