import { setTimeout as sleep } from "node:timers/promises";
import type { Message } from "amqplib";
import { ConfirmSender, type Outgoing } from "../../consumer-kit/broker/confirm-sender.ts";
import { copyOf } from "../../consumer-kit/broker/copies.ts";
import { depthOf, messages } from "../../infra/clients/depths.ts";
import { dropStaleRetryHeaders } from "../../consumer-kit/core/headers.ts";
import { PAGE_SIZE, takePage } from "../support/page.ts";
import { readyIn, type Session, withChannel } from "../support/session.ts";

/** A move that makes no progress. No message is lost. */
export class Stalled extends Error {}

export interface Move {
  from: string;
  /** A fanout exchange that leads to the other queue, so that each message keeps its routing key. */
  through: string;
  /** How many more messages the other queue can take. */
  room?: () => Promise<number>;
  /** How long `from` must stay empty, which has to outlast the age of its count and any publish on its way. */
  settleMs: number;
  timeoutMs: number;
}

/** Moves messages until the queue stays without any, ready or unacknowledged. Gives how many it moved. */
export async function moveAll(session: Session, move: Move): Promise<number> {
  const { from, room, settleMs, timeoutMs } = move;
  const sender = new ConfirmSender(session.connection, PAGE_SIZE);
  let [moved, fewest] = [0, Infinity];
  let [emptySince, progressAt] = [performance.now(), performance.now()];
  try {
    for (;;) {
      const ready = await readyIn(session, from);
      const size = Math.min(ready, PAGE_SIZE, (await room?.()) ?? Infinity);
      const count = size > 0 ? await movePage(session, sender, move, size) : 0;
      moved += count;

      const sampled = ready > 0 ? undefined : await depthOf(session.management, session.vhost, from);
      // A queue that cannot be counted is not known to be empty.
      const left = ready > 0 ? ready - count : (sampled?.total ?? Infinity);
      const now = performance.now();
      if (ready > 0 || left > 0) emptySince = now;
      else if (now - emptySince > settleMs) return moved;

      if (left < fewest) [fewest, progressAt] = [left, now];
      if (emptySince === now && now - progressAt > timeoutMs + settleMs) {
        const what = ready > 0 ? `${messages(ready)} ready` : `${messages(sampled?.total ?? 0)} unacknowledged`;
        throw new Stalled(`Queue ${JSON.stringify(from)} did not become empty: it has ${what}.`);
      }
      if (count === 0) await sleep(200);
    }
  } finally {
    await sender.close();
  }
}

/** Acknowledges the messages whose copies are confirmed. The others go back when the channel closes. */
function movePage(session: Session, sender: ConfirmSender, { from, through }: Move, size: number): Promise<number> {
  return withChannel(session, async (channel) => {
    const page = await takePage(channel, from, size);
    const answers = await Promise.all(page.map((message) => sender.send(copyThrough(through, message))));
    const confirmed = page.filter((_, index) => answers[index]?.kind === "acked");
    // One acknowledgement for all, as a channel that closes drops those which a quorum queue was too busy to take.
    if (confirmed.length === page.length) channel.ackAll();
    else for (const message of confirmed) channel.ack(message);
    for (const answer of answers) {
      const why = answer.kind === "failed" ? answer.error.message : answer.kind === "returned" && "it was returned";
      if (why) throw new Stalled(`A message of ${JSON.stringify(from)} cannot be copied: ${why}.`);
    }
    return confirmed.length;
  });
}

export function copyThrough(exchange: string, message: Message): Outgoing {
  // Consumers trust the retry headers of whatever a migration delivers.
  dropStaleRetryHeaders(message);
  // A routing key that is not UTF-8 grows when it is decoded. The copy's headers still have all of it.
  const { routingKey } = message.fields;
  return { exchange, routingKey: Buffer.byteLength(routingKey) > 255 ? "" : routingKey, ...copyOf(message) };
}
