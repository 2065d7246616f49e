import { PassThrough } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import type { Channel, Message } from "amqplib";
import { ConfirmSender } from "../../consumer-kit/broker/confirm-sender.ts";
import { flushAcks, PAGE_SIZE } from "../support/page.ts";
import { readyIn, type Session, withChannel } from "../support/session.ts";
import { copyThrough, type Move, Stalled } from "./move.ts";

const POLL_MS = 100;

/**
 * Forwards a queue's messages as they arrive, and calls `switchOver` once it has caught up with the publishers.
 * `switchOver` sends the publishers to the destination directly, and the less that is left to forward at that moment,
 * the less they can overtake.
 */
export function forwardThenSwitch(session: Session, move: Move, switchOver: () => Promise<void>): Promise<void> {
  return withChannel(session, async (channel) => {
    const deliveries = new PassThrough({ objectMode: true });
    let [received, forwarded, stopped] = [0, 0, false];
    await channel.prefetch(PAGE_SIZE);
    const { consumerTag } = await channel.consume(move.from, (message) => {
      if (!message || stopped) return;
      received++;
      deliveries.write(message);
    });

    const switching = async (): Promise<void> => {
      let [fewest, progressAt] = [Infinity, performance.now()];
      while (!stopped) {
        const [ready, seen] = [await readyIn(session, move.from), received];
        await sleep(POLL_MS);
        if (ready === 0 && forwarded >= seen) return switchOver();
        const left = ready + received - forwarded;
        if (left < fewest) [fewest, progressAt] = [left, performance.now()];
        if (performance.now() - progressAt > move.timeoutMs) {
          throw new Stalled(
            `Queue ${JSON.stringify(move.from)} did not become empty: ${left} of its messages are left.`,
          );
        }
      }
    };
    const results = await Promise.allSettled([
      copyAll(session, channel, deliveries, move, () => forwarded++).finally(() => (stopped = true)),
      switching().finally(() => channel.cancel(consumerTag).finally(() => deliveries.end())),
    ]);
    await flushAcks(channel, move.from);
    for (const result of results) if (result.status === "rejected") throw result.reason;
  });
}

/** Sends the copies in order, without waiting for each confirm. Stops at a refusal, or when the queue stays full. */
async function copyAll(
  session: Session,
  channel: Channel,
  deliveries: AsyncIterable<Message>,
  { from, through, room, timeoutMs }: Move,
  onConfirmed: () => void,
): Promise<void> {
  const sender = new ConfirmSender(session.connection, PAGE_SIZE);
  const unconfirmed = new Set<Promise<unknown>>();
  let [credit, refusal] = [0, ""];
  const copy = async (message: Message): Promise<void> => {
    const { kind } = await sender.send(copyThrough(through, message));
    if (kind !== "acked") throw new Error(`the broker's answer was "${kind}"`);
    channel.ack(message);
    onConfirmed();
  };
  try {
    for await (const message of deliveries) {
      for (const deadline = performance.now() + timeoutMs; credit <= 0 && !refusal;) {
        await Promise.all(unconfirmed);
        credit = (await room?.()) ?? Infinity;
        if (credit <= 0 && performance.now() > deadline) refusal = "the queue is full";
        else if (credit <= 0) await sleep(POLL_MS);
      }
      if (refusal) break;
      credit--;
      const sent: Promise<unknown> = copy(message)
        .catch((error: Error) => (refusal ||= error.message))
        .finally(() => unconfirmed.delete(sent));
      unconfirmed.add(sent);
    }
    await Promise.all(unconfirmed);
    if (refusal) throw new Stalled(`A message of ${JSON.stringify(from)} cannot be copied: ${refusal}.`);
  } finally {
    await sender.close();
  }
}
