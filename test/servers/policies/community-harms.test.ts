import { beforeAll, describe, onTestFinished, test } from "vitest";
import { privateBroker } from "../../support/servers.ts";
import { showHarm, type TestBroker } from "./harm.ts";
import * as harms from "./harms.ts";

const supplied = Boolean(process.env.ONCEMQ_COMMUNITY_PLUGIN);
const community = { version: "4.2", plugin: "community" } as const;

describe.skipIf(!supplied)(
  "with the community plugin (skipped unless ONCEMQ_COMMUNITY_PLUGIN names its folder)",
  () => {
    describe("on one node", () => {
      let broker: TestBroker;
      beforeAll(async () => {
        const own = await privateBroker({ plugin: "community" });
        broker = own;
        return own.remove;
      });

      test.each([
        ...harms.commonHarms,
        ...harms.communityHarms,
        harms.restartHarm,
        ...harms.communityHarmsThatBreakTheBroker,
      ])("$rule: $title", (harm) => showHarm(broker, { ...community, nodes: 1 }, harm));
    });

    test(`${harms.khepriClusterHarm.rule}: ${harms.khepriClusterHarm.title}`, async () => {
      const cluster = { nodes: 2, store: "khepri" } as const;
      const broker = await privateBroker({ plugin: "community", ...cluster });
      onTestFinished(() => broker.remove());
      await showHarm(broker, { ...community, ...cluster }, harms.khepriClusterHarm);
    });
  },
);
