import fc from "fast-check";
import { expect, test } from "vitest";
import { FAULT_KINDS } from "../../../../operations/drill/options.ts";
import { deckFor, schedule } from "../../../../operations/drill/schedule.ts";
import { ROUTE_NAMES, transferOf } from "../../../../operations/drill/ledger/workload.ts";

const kinds = FAULT_KINDS;

test("every kind occurs, about as often as the others, in the order of time and with a new turn each time", () => {
  const property = fc.property(fc.nat(), fc.integer({ min: kinds.length, max: 60 }), (seed, faults) => {
    const plan = schedule({ seed, faults, kinds });
    expect(plan).toHaveLength(faults);
    expect(plan).toEqual(plan.toSorted((a, b) => a.dueMs - b.dueMs));
    for (const kind of kinds) {
      const turns = plan.filter((fault) => fault.kind === kind).map(({ turn }) => turn);
      expect(turns.length).toBeGreaterThanOrEqual(Math.floor(faults / kinds.length));
      expect(turns).toEqual(turns.map((_, index) => turns[0]! + index));
    }
  });
  fc.assert(property, { seed: 1, numRuns: 30 });
});

test("a seed gives one schedule, and another seed another order", () => {
  const plan = (seed: number) => schedule({ seed, faults: 34, kinds });
  expect(plan(7)).toEqual(plan(7));
  expect(plan(7).map(({ kind }) => kind)).not.toEqual(plan(8).map(({ kind }) => kind));
});

test("too few faults for the kinds are refused", () => {
  expect(() => schedule({ seed: 1, faults: 7, kinds })).toThrow("7 faults cannot include all 17 kinds");
});

const chain = {
  seed: 1,
  workload: "chain",
  guard: "layered",
  outbox: true,
  order: true,
  messages: 1,
  serial: false,
} as const;
const leftOut = (options: object, nodes: number) =>
  kinds.filter((kind) => !deckFor({ ...chain, ...options }, nodes).kinds.includes(kind));

test("a default run has two of every kind that has something to strike", () => {
  expect(deckFor(chain, 3)).toEqual({ faults: 2 * kinds.length, kinds });
  expect(leftOut({}, 1)).toEqual(["partition-broker"]);
  expect(leftOut({ workload: "ledger" }, 3)).toEqual(["kill-relay", "freeze-relay"]);
  expect(leftOut({ outbox: false }, 3)).toEqual(["kill-relay", "freeze-relay"]);
});

test("fewer faults than kinds take the first kinds, unless the kinds were named", () => {
  expect(deckFor({ ...chain, faults: 8 }, 3).kinds).toEqual(kinds.slice(0, 8));
  expect(deckFor({ ...chain, faults: 1, only: ["disk-alarm", "kill-relay"] }, 3).kinds).toHaveLength(2);
});

test("a named kind with nothing to strike is refused", () => {
  expect(() => deckFor({ ...chain, only: ["partition-broker"] }, 1)).toThrow("needs a stack with several broker nodes");
  expect(() => deckFor({ ...chain, workload: "ledger", only: ["kill-relay"] }, 3)).toThrow("needs the chain workload");
});

test("transfers have distinct ids, most have no copy that could hide a loss, and some fail once", () => {
  const transfers = ROUTE_NAMES.flatMap((route) => Array.from({ length: 2500 }, (_, i) => transferOf(1, route, i)));
  expect(new Set(transfers.map(({ id }) => id)).size).toBe(5000);
  expect(transfers.filter(({ copyAfterMs }) => copyAfterMs === undefined).length / 5000).toBeCloseTo(0.9, 1);
  expect(new Set(transfers.map(({ copyAfterMs }) => copyAfterMs))).toEqual(new Set([undefined, 0, 2000, 15_000]));
  expect(transfers.some(({ failsOnce }) => failsOnce)).toBe(true);
});
