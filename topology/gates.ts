import type { Arguments, Queue } from "./broker-objects.ts";

/** The bundled plugin's queue type that stores nothing, and forwards each key's first message to a quorum queue. */
export const GATE = "oncemq-gate";

export const GATE_TARGET = "x-gate-target";
export const GATE_WINDOW = "x-gate-window-ms";
export const GATE_MAX_KEYS = "x-gate-max-keys";

export function gateArguments(target: string, windowMs: number, maxKeys: number): Arguments {
  return { "x-queue-type": GATE, [GATE_TARGET]: target, [GATE_WINDOW]: windowMs, [GATE_MAX_KEYS]: maxKeys };
}

export function isGate(queue: Pick<Queue, "arguments">): boolean {
  return queue.arguments["x-queue-type"] === GATE;
}

/** The name of the queue that a gate forwards to. Undefined for any other queue. */
export function gateTarget(queue: Pick<Queue, "arguments">): string | undefined {
  const target = isGate(queue) && queue.arguments[GATE_TARGET];
  return typeof target === "string" ? target : undefined;
}

/** The name of the queue that stores what is routed to this one. */
export function storingQueue(queue: Pick<Queue, "name" | "arguments">): string {
  return gateTarget(queue) ?? queue.name;
}
