import { describe, expect, test } from "vitest";
import { z } from "zod";
import { choosePlugin, pluginSettings } from "../../../../infra/plugins/choose.ts";

type Request = Parameters<typeof choosePlugin>[0];
const choose = (request: Partial<Request>) =>
  choosePlugin({ plugin: "community", brokerVersion: "4.2.5", nodes: 3, ...request });
const SHA = "ab".repeat(32);

describe("the bundled plugin", () => {
  test("runs on Khepri unless Mnesia is asked for", () => {
    expect(choose({ plugin: "bundled" })).toStrictEqual({
      kind: "bundled",
      application: "oncemq_dedup",
      store: "khepri",
      environment: {},
    });
    expect(choose({ plugin: "bundled", store: "mnesia" }).environment).toEqual({
      RABBITMQ_FEATURE_FLAGS: "-khepri_db",
    });
  });

  test("runs on RabbitMQ 4.3, which has Khepri only", () => {
    expect(choose({ plugin: "bundled", brokerVersion: "4.3.5" })).toStrictEqual(choose({ plugin: "bundled" }));
    expect(() => choose({ plugin: "bundled", brokerVersion: "4.3.5", store: "mnesia" })).toThrow("no Mnesia store");
  });

  test.for(["4.1.8", "4.4.0", "4.20.1"])("refuses RabbitMQ %s", (brokerVersion) => {
    expect(() => choose({ plugin: "bundled", brokerVersion })).toThrow(/tested on 4\.2 and 4\.3 only/);
  });

  test("refuses community settings, which it would ignore", () => {
    expect(() => choose({ plugin: "bundled", community: { path: "x.zip" } })).toThrow("Set plugin: community");
  });
});

describe("the community plugin", () => {
  test.for(["4.2.5", "4.2", "4.2.5-management"])("is 0.7.3 on Mnesia for RabbitMQ %s", (brokerVersion) => {
    expect(choose({ brokerVersion })).toStrictEqual({
      kind: "community",
      application: "rabbitmq_message_deduplication",
      store: "mnesia",
      environment: { RABBITMQ_FEATURE_FLAGS: "-khepri_db" },
      release: "0.7.3",
      url: "https://github.com/noxdafox/rabbitmq-message-deduplication/releases/download/0.7.3/plugins-rmqv4.2.x-erl27-elx1.18.zip",
      sha256: "c876032d502d8a02db6fab346f172a28f1680a134c3cc5ea99745b78eefc4424",
    });
  });

  test("may use Khepri on one node", () => {
    expect(choose({ store: "khepri", nodes: 1 })).toMatchObject({ store: "khepri", environment: {} });
    const older = choose({ store: "khepri", nodes: 1, brokerVersion: "4.1.3", community: { sha256: SHA } });
    expect(older.environment).toEqual({ RABBITMQ_FEATURE_FLAGS: "+khepri_db" });
  });

  test.for(["3.13.7", "4.0.9"])(
    "passes no relative feature flag to RabbitMQ %s, which cannot read one",
    (brokerVersion) => {
      const older = { nodes: 1, brokerVersion, community: { sha256: SHA } };
      expect(choose(older).environment).toEqual({});
      expect(() => choose({ ...older, store: "khepri" })).toThrow(/on Khepri\. Set store: mnesia/);
    },
  );

  test("is 0.8.0 on Khepri for RabbitMQ 4.3, which 0.7.3 is not made for", () => {
    const choice = choose({ brokerVersion: "4.3.0", nodes: 1, community: { sha256: SHA } });
    expect(choice).toMatchObject({ release: "0.8.0", store: "khepri", sha256: SHA });
  });

  test.for<[Partial<Request>, string]>([
    [{ store: "khepri" }, "each node has its own exchange cache"],
    [{ community: { release: "0.7.2" } }, "cannot be enabled"],
    [{ community: { release: "0.7.1" } }, "made for RabbitMQ 3.13 to 4.1"],
    [{ community: { release: "0.7.1" }, brokerVersion: "4.1.3" }, "every second duplicate passes"],
    [{ community: { release: "0.6.4" }, brokerVersion: "4.0.6" }, "made for RabbitMQ 3.13 to 4.0.5"],
    [{ community: { release: "0.7.3" }, brokerVersion: "4.3.0" }, "made for RabbitMQ 3.13 to 4.2"],
    [{ community: { release: "0.8.0" }, store: "khepri" }, "reported to fail on Khepri clusters"],
    [{ brokerVersion: "4.3.0", store: "mnesia" }, "has no Mnesia store"],
    [{ community: { release: "constructor" } }, "knows only releases 0.6.4,"],
    [{ brokerVersion: "4.3.0" }, "reported to fail on Khepri clusters"],
    [{ brokerVersion: "3.12.14" }, "made for RabbitMQ 3.13 to 4.2"],
  ])("refuses %j, with the reason and a combination that works", ([request, reason]) => {
    expect(() => choose(request)).toThrow(reason);
    expect(() => choose(request)).toThrow("On RabbitMQ 4.2, release 0.7.3 works with store: mnesia");
  });

  test("downloads nothing that it cannot check", () => {
    expect(() => choose({ brokerVersion: "4.1.3" })).toThrow("Set community.sha256");
    expect(choose({ brokerVersion: "4.1.3", community: { sha256: SHA.toUpperCase() } })).toMatchObject({ sha256: SHA });
  });

  test.for([
    ["https://mirror.example/dedup/", "https://mirror.example/dedup/0.7.3/plugins-rmqv4.2.x-erl27-elx1.18.zip"],
    ["https://mirror.example?a=b", "https://mirror.example/0.7.3/plugins-rmqv4.2.x-erl27-elx1.18.zip?a=b"],
    ["https://mirror.example/own.zip", "https://mirror.example/own.zip"],
  ])("takes the mirror %s", ([mirror, url]) => {
    expect(choose({ community: { mirror } })).toMatchObject({ url });
  });
});

test("an unreadable broker version is refused", () => {
  expect(() => choose({ brokerVersion: "latest" })).toThrow('Cannot read the RabbitMQ version "latest"');
});

test.for([
  { plugin: "none" },
  { store: "raft" },
  { community: { sha256: "abc" } },
  { community: { mirror: "file:///plugin.zip" } },
  { community: { mirror: "https://user:secret@mirror.example" } },
  { community: { mirorr: "https://mirror.example" } },
])("the settings refuse %j", (settings) => {
  expect(z.object(pluginSettings).safeParse(settings).success).toBe(false);
});
