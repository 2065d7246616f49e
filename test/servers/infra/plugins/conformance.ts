import { beforeAll, describe, test } from "vitest";
import { type BrokerOptions, sharedBroker } from "../../../support/servers.ts";
import { type Broker, sandbox } from "./client.ts";

interface Suite {
  open: () => ReturnType<typeof sandbox>;
  /** The expected value, where the two plugins differ. */
  either: <T>(outcomes: { bundled: T; community: T }) => T;
  /** For what would damage a broker that runs the community plugin, or has no steady outcome on it. */
  bundledOnly: ReturnType<typeof test.runIf>;
}

export const hasCommunity = Boolean(process.env.ONCEMQ_COMMUNITY_PLUGIN);
export const SKIPPED = "is skipped: ONCEMQ_COMMUNITY_PLUGIN names no folder";

export type Series = NonNullable<BrokerOptions["series"]>;

/** Defines the tests for RabbitMQ 4.2, and for 4.3 if its folder is given. */
export function onEachSeries(title: string, define: (series: Series) => void) {
  describe.each(["4.2", "4.3"] as const)(`${title}, on RabbitMQ %s`, (series) => {
    if (series === "4.2" || process.env.ONCEMQ_RABBITMQ_43) define(series);
    else test.skip("is skipped: ONCEMQ_RABBITMQ_43 names no folder");
  });
}

/** Runs the same tests on the bundled plugin, and on the community one if its folder is given. */
export function conformance(define: (suite: Suite) => void) {
  const run = (plugin: "bundled" | "community", series?: Series) => {
    let broker: Broker;
    beforeAll(async () => void (broker = await sharedBroker(plugin, series)));
    define({
      open: () => sandbox(broker),
      either: (outcomes) => outcomes[plugin],
      bundledOnly: test.runIf(plugin === "bundled"),
    });
  };
  onEachSeries("the bundled plugin", (series) => run("bundled", series));
  describe("the community plugin", () => (hasCommunity ? run("community") : test.skip(SKIPPED)));
}

export const range = (length: number) => Array.from({ length }, (_, index) => index);

/** How often each answer was given. */
export async function tally(answers: Promise<string>[]) {
  const counts: Record<string, number> = {};
  for (const answer of await Promise.all(answers)) counts[answer] = (counts[answer] ?? 0) + 1;
  return counts;
}

const typed = (type: string, value: unknown) => ({ "!": type, value });

/** Pairs of header values, and whether they are one key. */
export const KEY_PAIRS: [string, unknown, unknown, boolean][] = [
  ["text and an integer", "1", 1, false],
  ["text and its bytes", "1", Buffer.from("1"), true],
  ["a short and a long integer", typed("short", 1), typed("long", 1), true],
  ["an integer and a double", 1, typed("double", 1), false],
  ["two cases of a letter", "a", "A", false],
  ["true twice", true, true, true],
  ["long text twice", "k".repeat(5000), "k".repeat(5000), true],
  ["long texts that differ at the end", `${"k".repeat(5000)}1`, `${"k".repeat(5000)}2`, false],
];

/** What clients send for a missing id. Only the community plugin takes these for keys. */
export const EMPTY_KEYS: [string, unknown][] = [
  ["null", null],
  ["empty text", ""],
  ["empty bytes", Buffer.alloc(0)],
];

/** Header values that are rarely meant as keys, and whether a repeat of one is recognised. */
export const ODD_KEYS: [string, unknown, boolean][] = [
  ["table", { order: 1 }, true],
  ["array", [1, "two"], true],
  ["empty table", {}, false],
  ["empty array", [], false],
  ["timestamp", typed("timestamp", 1), true],
  ["decimal", typed("decimal", { places: 2, digits: 199 }), false],
];

export const SIMILAR_NAMES = ["a.b", "a-b", "a_b", "A_B", "a b", "a_/b"];
