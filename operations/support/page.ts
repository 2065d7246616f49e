import type { Channel, Message } from "amqplib";

export const PAGE_SIZE = 500;
const QUIET_MS = 1000;

/**
 * Takes up to `size` messages without acknowledging them: fewer when the queue falls quiet, as when another consumer
 * gets them first. They stay with the channel, so the next page goes on behind them.
 */
export async function takePage(channel: Channel, queue: string, size: number): Promise<Message[]> {
  const page: Message[] = [];
  let end!: () => void;
  const ended = new Promise<void>((resolve) => (end = resolve));
  let quiet: NodeJS.Timeout | undefined;
  await channel.prefetch(size);
  const { consumerTag } = await channel.consume(queue, (message) => {
    if (!message || page.push(message) >= size) end();
    else quiet?.refresh();
  });
  quiet = setTimeout(end, QUIET_MS);
  await ended;
  clearTimeout(quiet);
  quiet = undefined;
  await channel.cancel(consumerTag);
  return page;
}

/** Takes `count` messages page by page, or as many as there are. */
export async function* pages(channel: Channel, queue: string, count: number): AsyncGenerator<Message[]> {
  for (let left = count; left > 0;) {
    const size = Math.min(left, PAGE_SIZE);
    const page = await takePage(channel, queue, size);
    // A queue that fell quiet may only be slow. A get waits for its answer.
    const next = page.length < size && (await channel.get(queue));
    if (next) page.push(next);
    left = page.length < size && !next ? 0 : left - page.length;
    yield page;
  }
}

/**
 * Waits until a quorum queue has been sent every acknowledgement. The broker's channel holds them back while the
 * queue is behind, and drops them if it closes. A get goes through the queue's log, so the first shows that the queue
 * has caught up, and the second that the channel has heard so. What they take goes back when the channel closes.
 */
export async function flushAcks(channel: Channel, queue: string): Promise<void> {
  await channel.get(queue);
  await channel.get(queue);
}
