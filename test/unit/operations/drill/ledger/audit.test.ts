import { describe, expect, test } from "vitest";
import type { Fault } from "../../../../../operations/drill/audit.ts";
import { audit, type Evidence } from "../../../../../operations/drill/ledger/audit.ts";
import { reportText } from "../../../../../operations/drill/report.ts";
import type { Issued } from "../../../../../operations/drill/ledger/traffic.ts";

const transfer = (id: number, more: Partial<Issued> = {}): Issued => ({
  id,
  route: id % 2 ? "dedup-exchange" : "dedup-queue",
  amount: 100 + id,
  failsOnce: false,
  issuedAt: 1000,
  accepted: true,
  settled: true,
  ...more,
});
const entry = (id: number, writtenAt = 10_000, writer = 1) => ({ transfer: id, amount: 100 + id, writer, writtenAt });
const fault = (kind: Fault["kind"], at: number, pid?: number): Fault => ({
  kind,
  target: "it",
  at,
  restoredAt: at,
  pid,
});
const audited = (spoiled: Partial<Evidence> = {}) =>
  audit({
    guard: "layered",
    startedAt: 500,
    transfers: [transfer(0), transfer(1)],
    entries: [entry(0), entry(1)],
    faults: [fault("flush-redis", 2000)],
    queued: 0,
    parked: 0,
    ...spoiled,
  });

test("a ledger with each accepted transfer once breaks no promise", () => {
  expect(audited()).toMatchObject({ accepted: 2, lost: 0, duplicated: 0, broken: [] });
});

test.each<[string, Partial<Evidence>]>([
  ["1 accepted transfers are not in the ledger, such as transfer 1", { entries: [entry(0)] }],
  ["2 entries repeat a transfer, such as transfer 1", { entries: [entry(0), entry(1), entry(1), entry(1)] }],
  ["1 entries match no transfer that was sent", { entries: [entry(0), entry(1), entry(2)] }],
  ["1 entries match no transfer that was sent", { entries: [entry(0), { ...entry(1), amount: 1 }] }],
  ["1 transfers were never accepted", { transfers: [transfer(0), transfer(1, { accepted: false })] }],
  ["3 messages are stuck in a queue", { queued: 3 }],
  ["1 messages were parked", { parked: 1 }],
  ["1 faults found no message in flight, and prove nothing", { faults: [fault("flush-redis", 20_000)] }],
  ["1 accepted transfers are not in the ledger, such as transfer 1", { guard: "redis", entries: [entry(0)] }],
])("it finds that %s", (broken, spoiled) => {
  expect(audited(spoiled).broken).toEqual([broken]);
});

test("a loss and a repeat do not cancel out, and each is put down to its route", () => {
  const found = audited({ entries: [entry(0), entry(0)] });
  expect(found.routes).toEqual({
    "dedup-queue": { accepted: 1, lost: 0, duplicated: 1 },
    "dedup-exchange": { accepted: 1, lost: 1, duplicated: 0 },
  });
  const run = { passed: false, seed: 42, guard: "layered", plugin: "bundled", durationMs: 9000 } as const;
  const text = reportText({ ...run, ...found, published: 3, retried: 0, stopped: { inbox: 1 } });
  expect(text).toMatch(/total +2 +1 +1\n\nFAILED: seed 42.*\n {2}1 accepted transfers.*\n {2}1 entries repeat/);
  expect(text).toMatch(/inbox +1\n/);
});

test("recovery lasts until the transfers that a fault caught are written", () => {
  const { faults } = audited({
    transfers: [
      transfer(0), // Written before the fault.
      transfer(1),
      transfer(2, { issuedAt: 2500 }),
      transfer(3, { issuedAt: 3500 }), // Issued too late to count.
      transfer(4, { failsOnce: true }),
    ],
    entries: [entry(0, 1500), entry(1, 4000), entry(2, 6000), entry(3, 9000), entry(4, 9000)],
    faults: [{ ...fault("restart-mysql", 2000), restoredAt: 3000 }],
  });
  expect(faults).toMatchObject([{ atMs: 1500, inFlight: 1, restoredMs: 1000, recoveryMs: 4000 }]);
});

describe("with the Redis guard alone, a transfer that process 1 wrote at 10 s and process 2 at 20 s", () => {
  const repeated = (faults: Fault[], doubt?: Issued["doubt"]) =>
    audited({
      guard: "redis",
      transfers: [transfer(0, { doubt }), transfer(1)],
      entries: [entry(0, 10_000, 1), entry(0, 20_000, 2), entry(1, 60_000)],
      faults,
    });

  test.each<[string, Fault[], Issued["doubt"]?]>([
    ["kill-consumer", [fault("kill-consumer", 10_001, 1)]],
    ["freeze-consumer", [{ ...fault("freeze-consumer", 1500, 2), restoredAt: 19_000 }]],
    ["flush-redis", [fault("flush-redis", 15_000)]],
    ["kill-redis-primary", [fault("kill-redis-primary", 10_001)]],
    ["lost-lease", [], "lost-lease"],
    ["unanswered-write", [fault("flush-redis", 15_000)], "unanswered-write"],
  ])("is explained by %s", (cause, faults, doubt) => {
    expect(repeated(faults, doubt)).toMatchObject({ duplicated: 1, repeats: { [cause]: 1 }, broken: [] });
  });

  test.each<[string, Fault]>([
    ["the death of another process", fault("kill-consumer", 10_001, 3)],
    ["the death of the second writer", fault("kill-consumer", 15_000, 2)],
    ["a flush before both writes", fault("flush-redis", 5000)],
    ["a flush after both writes", fault("flush-redis", 25_000)],
    ["a broker's death", fault("kill-broker-node", 15_000)],
  ])("is not excused by %s", (_, unrelated) => {
    expect(repeated([unrelated]).broken).toEqual(["1 repeats have no fault to explain them"]);
  });
});
