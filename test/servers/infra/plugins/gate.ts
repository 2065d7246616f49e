/** Declares gates, and reads their targets. */
import { expect } from "vitest";
import { uniqueName } from "../../../support/servers.ts";
import type { Client } from "./client.ts";

export interface Settings {
  windowMs?: number;
  maxKeys?: number;
}

export const QUORUM = { "x-queue-type": "quorum" };
export const ONE_MESSAGE = { "x-max-length": 1, "x-overflow": "reject-publish" };

export const gateArguments = (target: string, { windowMs = 600_000, maxKeys = 100_000 }: Settings = {}) => ({
  "x-queue-type": "oncemq-gate",
  "x-gate-target": target,
  "x-gate-window-ms": windowMs,
  "x-gate-max-keys": maxKeys,
});

export const addGate = ({ queue }: Client, target: string, settings?: Settings) =>
  queue(gateArguments(target, settings), uniqueName(`${target}.gate`));

/** A new quorum queue, and a gate in front of it. */
export async function gated(client: Client, settings?: Settings, targetArguments: object = {}) {
  const target = await client.queue({ ...QUORUM, ...targetArguments });
  return { target, gate: await addGate(client, target, settings) };
}

/** Publishes without keys until the queue refuses, since a quorum queue may pass its limit by a few messages. */
export async function fill({ send }: Client, queue: string) {
  while ((await send(queue, undefined, { body: "filler" })) === "ack");
}

/** Resends under the same key until the broker confirms. */
export async function store({ send }: Client, gate: string, key: string) {
  await expect.poll(() => send(gate, key)).toBe("ack");
}

/** Empties a queue of any length, and gives the bodies in order. */
export async function consumeAll({ open, send }: Client, queue: string) {
  const [channel, end, bodies] = [await open(), uniqueName("end"), [] as string[]];
  await channel.prefetch(1000);
  const ended = new Promise<void>((resolve) => {
    void channel.consume(queue, (message) => {
      channel.ack(message!);
      const body = message!.content.toString();
      if (body === end) resolve();
      // An earlier call's last acks can be lost as its channel closes.
      else if (!message!.fields.redelivered && body !== "filler") bodies.push(body);
    });
  });
  while ((await send(queue, undefined, { body: end })) === "nack");
  await ended;
  await channel.close();
  return bodies;
}
