import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Traffic } from "../../../../../operations/drill/ledger/traffic.ts";
import type { Send } from "../../../../../operations/drill/workers/protocol.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

function outbox() {
  const traffic = new Traffic(1);
  const sent: Send[] = [];
  const publisher: any = { send: ({ sends }: { sends: Send[] }) => sent.push(...sends) };
  const ready = () => traffic.hearPublisher({ is: "ready" }, publisher);
  ready();
  return {
    traffic,
    ready,
    answer: (is: "accepted" | "refused", { ticket }: Send) => traffic.hearPublisher({ is, ticket }, publisher),
    sentAfter(ms: number) {
      vi.advanceTimersByTime(ms);
      traffic.dispatch();
      return sent.splice(0);
    },
  };
}

test("a publisher's successor replays what was not answered, and says that it is resending", () => {
  const { traffic, ready, answer, sentAfter } = outbox();
  traffic.issueUpTo(1);
  const [first, second] = sentAfter(0);
  answer("accepted", first!);
  ready();
  expect(sentAfter(0)).toEqual([{ ...second, resend: true }]);
  expect([...traffic.transfers.values()].map(({ accepted }) => accepted)).toEqual([true, false]);
});

test("a refused publish is not accepted, and is sent again after a pause", () => {
  const { traffic, answer, sentAfter } = outbox();
  traffic.issueUpTo(1);
  const [first] = sentAfter(0);
  answer("refused", first!);
  expect(traffic.transfers.get(first!.transfer.id)?.accepted).toBe(false);
  expect(sentAfter(0)).toEqual([]);
  expect(sentAfter(1000)).toEqual([{ ...first, resend: true }]);
});

test("a copy follows its accepted original once, with the broker key", () => {
  const { traffic, answer, sentAfter } = outbox();
  traffic.issueUpTo(100);
  const originals = sentAfter(20_000);
  expect(originals).toHaveLength(200);
  for (const send of originals) answer("accepted", send);
  const copies = sentAfter(20_000);
  const copied = originals.filter(({ transfer }) => transfer.copyAfterMs !== undefined);
  expect(copied.length).toBeGreaterThan(0);
  expect(copies).toMatchObject(copied.map(({ transfer }) => ({ transfer, resend: false })));
  for (const send of copies) answer("accepted", send);
  expect(traffic.unanswered).toBe(0);
});

test("a route that gets no answers stops at its window, and the other goes on", () => {
  const { traffic, answer, sentAfter } = outbox();
  traffic.issueUpTo(600);
  for (const send of sentAfter(0)) if (send.transfer.route === "dedup-queue") answer("accepted", send);
  traffic.issueUpTo(600);
  const on = (name: string) => [...traffic.transfers.values()].filter(({ route }) => route === name).length;
  expect([on("dedup-queue"), on("dedup-exchange")]).toEqual([600, 500]);
});
