/** Faults of the stack's servers. */
import { setTimeout as sleep } from "node:timers/promises";
import { type Server, start, stop } from "../../../infra/supervisor/server.ts";
import type { ServerFaultKind } from "../options.ts";
import { cutOff, freeze, type Outage, raiseAlarm } from "./outages.ts";
import { type Blow, FREEZE_MS, type Injector, inTurn, type Scene, stir, SURGE } from "./scene.ts";

const BUILD_UP_MS = 1000;
const ALARM_MS = 6000;

/** Begins an outage of one server. */
type Begin = (server: Server, scene: Scene) => Promise<Outage> | Outage;

export const SERVER_FAULTS: Record<ServerFaultKind, Injector> = {
  "kill-broker-node": onBroker((node) => ({ over: stop(node, "SIGKILL") })),
  "freeze-broker-node": onBroker((node) => freeze(node, FREEZE_MS)),
  "partition-broker": onBroker((node, { servers }) => cutOff(node, servers.brokers, FREEZE_MS)),
  "memory-alarm": onBroker((node) => raiseAlarm(node, "memory", ALARM_MS)),
  "disk-alarm": onBroker((node) => raiseAlarm(node, "disk", ALARM_MS)),

  "kill-redis-primary": onRedis((primary, { servers }) => ({
    over: stop(primary, "SIGKILL").then(() => servers.redisFailover(primary)),
  })),
  "freeze-redis-primary": onRedis((primary) => freeze(primary, FREEZE_MS)),
  async "flush-redis"(scene) {
    await stir(scene);
    const at = Date.now();
    const { name } = await scene.servers.redisPrimary();
    await scene.servers.flushRedis(scene.vhost);
    return { target: name, at, restore: () => Promise.resolve() };
  },

  async "restart-mysql"(scene, turn) {
    const by = inTurn(["SIGKILL", "SIGTERM"] as const, turn);
    const blow = await strike(scene, scene.servers.mysql, (mysql) => ({ over: stop(mysql, by) }), start);
    return { ...blow, target: `${blow.target}, by ${by}` };
  },
  "freeze-mysql": (scene) => strike(scene, scene.servers.mysql, (mysql) => freeze(mysql, FREEZE_MS), start),
};

function onBroker(begin: Begin): Injector {
  return async (scene, turn) => {
    const [queue, role] = inTurn(scene.queues, turn);
    const node = await scene.servers.nodeOf(scene.vhost, queue);
    // Consumers that keep up leave no confirmed message in the queue, and so none for the broker to lose.
    for (const consumer of scene.consumers) consumer.send({ is: "stall", ms: 2 * BUILD_UP_MS });
    scene.traffic.surge(SURGE);
    await sleep(BUILD_UP_MS, 0, { signal: scene.signal });
    const blow = await strike(scene, node, begin, () => scene.servers.restoreBroker(node));
    return { ...blow, target: `${node.name}, ${role}` };
  };
}

function onRedis(begin: Begin): Injector {
  return async (scene) => strike(scene, await scene.servers.redisPrimary(), begin, () => scene.servers.restoreRedis());
}

async function strike(
  scene: Scene,
  server: Server,
  begin: Begin,
  restore: (server: Server) => Promise<void>,
): Promise<Blow> {
  await stir(scene);
  const at = Date.now();
  const { over } = await begin(server, scene);
  return { target: server.name, at, restore: () => over.finally(() => restore(server)) };
}
