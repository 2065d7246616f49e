/** The harm behind each error rule. An experiment's result is mostly the number of messages left in the vhost. */
import { expect } from "vitest";
import { connect, unguarded } from "../../../consumer-kit/index.ts";
import { manifest } from "../../../infra/base/manifest.ts";
import { api } from "../../../infra/clients/management.ts";
import { defineTopology } from "../../../topology/index.ts";
import { start, stop } from "../../support/servers.ts";
import {
  bind,
  deadLetter,
  DEDUP,
  dedupExchange,
  dedupQueue,
  defaultType,
  exchange,
  gate,
  type Part,
  policy,
  queue,
  quorum,
} from "../../unit/policies/objects.ts";
import { type Harm, type Lab, publishAndReject, publishTwice } from "./harm.ts";

const refused = (rule: string, title: string, bad: Part[], good: Part[]): Harm => ({
  rule,
  title,
  bad: [bad, "refused"],
  good: [good, "declared"],
});
const delay = (exchange: string, key?: string) => queue("delay", { ...deadLetter(exchange, key), "x-message-ttl": 20 });
const sink = [queue("q"), bind("x", "q")];

/** These hold with either plugin, and leave the broker as it was. */
export const commonHarms: Harm[] = [
  {
    rule: "dedup-queue-type",
    title: "a quorum queue keeps a duplicate",
    bad: [[quorum("q", { [DEDUP]: true })], 2],
    good: [[dedupQueue("q")], 1],
    experiment: async (lab) => [await lab.publish("q"), await lab.publish("q")].filter((each) => each === "ack").length,
  },
  {
    rule: "dedup-queue-type",
    title: "a queue that is quorum by its vhost's default keeps a duplicate",
    bad: [[defaultType("quorum"), dedupQueue("q")], 2],
    good: [[defaultType("quorum"), dedupQueue("q", { "x-queue-type": "classic" })], 1],
    experiment: async (lab) => [await lab.publish("q"), await lab.publish("q")].filter((each) => each === "ack").length,
  },
  {
    rule: "dedup-argument-misplaced",
    title: "a fanout with the queue's argument routes a duplicate",
    bad: [[exchange("x", "fanout", { [DEDUP]: true, "x-cache-size": 10 }), ...sink], 2],
    good: [[dedupExchange("x"), ...sink], 1],
    experiment: publishTwice(["x"]),
  },
  {
    rule: "unknown-argument",
    title: "a misspelt argument keeps a duplicate",
    bad: [[queue("q", { "x-message-deduplicaton": true })], 2],
    good: [[dedupQueue("q")], 1],
    experiment: publishTwice("q"),
  },
  refused(
    "dedup-cache-settings",
    "a dedup exchange without a size",
    [exchange("x", DEDUP)],
    [dedupExchange("x", { "x-cache-size": "10" })],
  ),
  refused(
    "dedup-cache-settings",
    "a TTL of zero",
    [dedupExchange("x", { "x-cache-ttl": 0 })],
    [dedupExchange("x", { "x-cache-ttl": 1 })],
  ),
  refused(
    "dedup-cache-settings",
    "an unknown persistence",
    [dedupExchange("x", { "x-cache-persistence": "ram" })],
    [dedupExchange("x", { "x-cache-persistence": "memory" })],
  ),
  refused(
    "dedup-value-boolean",
    "a policy with a string",
    [policy("^q", { [DEDUP]: "true" })],
    [policy("^q", { [DEDUP]: true })],
  ),
  {
    rule: "dedup-cache-too-small",
    title: "duplicates pass inside the window",
    bad: [[dedupExchange("x", { "x-cache-size": 5 }), ...sink], true],
    good: [[dedupExchange("x", { "x-cache-size": 60 }), ...sink], false],
    input: (vhost) => ({ rates: [{ vhost, exchange: "x", perSecond: 0.1 }] }),
    async experiment(lab) {
      for (let i = 0; i < 60; i++) await lab.publish(["x"], `key ${i % 30}`);
      return (await lab.stored()) > 30;
    },
  },
  {
    rule: "duplicates-to-alternate",
    title: "a queue gets the duplicate through the alternate exchange",
    bad: [[exchange("ae", "fanout"), dedupExchange("x", { "alternate-exchange": "ae" }), ...sink, bind("ae", "q")], 2],
    good: [[exchange("ae", "fanout"), dedupExchange("x"), ...sink, bind("ae", "q")], 1],
    experiment: publishTwice(["x"]),
  },
  {
    rule: "dead-letter-through-dedup-exchange",
    title: "a retry vanishes",
    bad: [[dedupExchange("x"), delay("x"), queue("q", deadLetter("", "delay")), bind("x", "q")], 0],
    good: [[dedupExchange("x"), delay("", "q"), queue("q", deadLetter("", "delay")), bind("x", "q")], 1],
    async experiment(lab) {
      await lab.publish(["x"]);
      await lab.reject("q");
      await lab.drained("delay");
      return lab.stored();
    },
  },
  {
    rule: "dead-letter-into-dedup-queue",
    title: "a retry vanishes while its original is unacknowledged",
    bad: [[delay("", "q"), dedupQueue("q")], 0],
    good: [[delay("", "q"), queue("q")], 1],
    async experiment(lab) {
      await lab.publish("q");
      const original = await lab.take("q");
      await lab.publish("delay");
      await lab.drained("delay");
      await lab.count("q");
      lab.channel.ack(original);
      return lab.stored();
    },
  },
];

/** RabbitMQ's own behaviour, whatever the plugin. */
const single = { "x-single-active-consumer": true };

export const brokerHarms: Harm[] = [
  {
    rule: "order-not-kept",
    title: "a requeued message goes behind a later one",
    bad: [[quorum("q", single)], "second"],
    good: [[quorum("q", { ...single, "x-delivery-limit": 1_000_000 })], "first"],
    input: (vhost) => ({ ordered: [{ vhost, queue: "q", retriesMs: 0 }] }),
    async experiment(lab) {
      for (const key of ["first", "second"]) await lab.publish("q", key);
      const bodies: string[] = [];
      await lab.channel.prefetch(1);
      await lab.channel.consume("q", (message) => {
        if (bodies.push(String(message!.content)) === 1) lab.channel.nack(message!);
      });
      await expect.poll(() => bodies).toHaveLength(2);
      return bodies[1];
    },
  },
  {
    rule: "retries-outlast-timeout",
    title: "the kit does not consume",
    bad: [[queue("q", { ...single, "x-consumer-timeout": 600_000 })], "RangeError"],
    good: [[queue("q", single)], "consuming"],
    input: (vhost) => ({ ordered: [{ vhost, queue: "q", retriesMs: 600_000 }] }),
    async experiment({ broker, vhost, objects }) {
      const q = { ordered: true, retry: ["10m"], arguments: objects.queues[0]!.arguments };
      const told = manifest(defineTopology({ vhost, queues: { q } } as never), "bundled");
      const ONCEMQ_TOPOLOGY = Buffer.from(JSON.stringify(told)).toString("base64url");
      const kit = await connect({ env: { AMQP_URLS: broker.amqpUrls(vhost).join(), ONCEMQ_TOPOLOGY } });
      return kit
        .consume("q", { guard: unguarded() }, () => {})
        .then(
          () => "consuming",
          (error) => error.name,
        )
        .finally(() => kit.close());
    },
  },
  refused(
    "argument-value",
    "a TTL as a string",
    [queue("q", { "x-message-ttl": "1000" })],
    [queue("q", { "x-message-ttl": 1000 })],
  ),
  refused(
    "argument-value",
    "a dead-letter key alone",
    [queue("q", { "x-dead-letter-routing-key": "r" })],
    [queue("r"), queue("q", deadLetter("", "r"))],
  ),
  refused(
    "argument-value",
    "an unknown x-match",
    [queue("q"), bind("amq.match", "q", "", { arguments: { "x-match": "some" } })],
    [queue("q"), bind("amq.match", "q", "", { arguments: { "x-match": "any-with-x" } })],
  ),
  refused(
    "queue-type-refuses",
    "a priority on a quorum queue",
    [quorum("q", { "x-max-priority": 5 })],
    [queue("q", { "x-max-priority": 5 })],
  ),
  refused(
    "queue-type-refuses",
    "a transient quorum queue",
    [quorum("q", {}, { durable: false })],
    [queue("q", {}, { durable: false })],
  ),
  refused(
    "queue-type-refuses",
    "a priority where the default type is quorum",
    [defaultType("quorum"), queue("q", { "x-max-priority": 5 })],
    [defaultType("classic"), queue("q", { "x-max-priority": 5 })],
  ),
  refused(
    "removed-feature",
    "a mirroring policy",
    [policy("^q", { "ha-mode": "all" })],
    [policy("^q", { "queue-mode": "lazy" })],
  ),
  refused("exchange-type", "a misspelt type", [exchange("x", "topics")], [exchange("x", "topic")]),
  refused("reserved-name", "a queue named amq.*", [queue("amq.orders")], [queue("amqp.orders")]),
  refused("reserved-name", "an exchange named amq.*", [exchange("amq.orders")], [exchange("amq.direct")]),
  refused(
    "binding-target-exists",
    "a binding from nothing",
    [queue("q"), bind("x", "q")],
    [queue("q"), bind("amq.topic", "q")],
  ),
  refused("binding-target-exists", "a binding to nothing", [exchange("x"), bind("x", "q")], [exchange("x"), ...sink]),
  refused(
    "policy-definition",
    "an argument's name in a policy",
    [policy("^q", { "x-max-length": 5 })],
    [policy("^q", { "max-length": 5 })],
  ),
  refused(
    "policy-definition",
    "a bad value in a policy",
    [policy("^q", { overflow: "reject" })],
    [policy("^q", { overflow: "reject-publish" })],
  ),
  refused("policy-definition", "an empty policy", [policy("^q", {})], [policy("^q", { expires: 1 })]),
  {
    rule: "alternate-exchange-exists",
    title: "an unroutable message vanishes",
    bad: [[exchange("in", "direct", { "alternate-exchange": "y" }), exchange("x", "fanout"), ...sink], 0],
    good: [[exchange("in", "direct", { "alternate-exchange": "x" }), exchange("x", "fanout"), ...sink], 2],
    experiment: publishTwice(["in"]),
  },
  {
    rule: "dead-letter-target-exists",
    title: "a rejected message vanishes",
    bad: [[queue("work", deadLetter("y")), exchange("x", "fanout"), ...sink], 0],
    good: [[queue("work", deadLetter("x")), exchange("x", "fanout"), ...sink], 1],
    experiment: publishAndReject("work"),
  },
  {
    rule: "dead-letter-routes",
    title: "a rejected message matches no binding and vanishes",
    bad: [[queue("work", deadLetter("x", "a.b.c")), exchange("x", "topic"), queue("q"), bind("x", "q", "a.*")], 0],
    good: [[queue("work", deadLetter("x", "a.b.c")), exchange("x", "topic"), queue("q"), bind("x", "q", "a.#")], 1],
    experiment: publishAndReject("work"),
  },
  {
    rule: "dead-letter-loop",
    title: "a rejected message is back at once",
    bad: [[queue("work", deadLetter("")), queue("q")], 1],
    good: [[queue("work", deadLetter("", "q")), queue("q")], 0],
    async experiment(lab) {
      await publishAndReject("work")(lab);
      return lab.count("work");
    },
  },
  {
    rule: "dead-letter-loop",
    title: "a message that expires round a loop vanishes",
    bad: [
      [
        queue("a", { ...deadLetter("", "b"), "x-message-ttl": 20 }),
        queue("b", { ...deadLetter("", "a"), "x-message-ttl": 20 }),
      ],
      0,
    ],
    good: [
      [
        queue("a", { ...deadLetter("", "b"), "x-message-ttl": 20 }),
        queue("b", { ...deadLetter("", "c"), "x-message-ttl": 20 }),
        queue("c"),
      ],
      1,
    ],
    async experiment(lab) {
      await lab.publish("a");
      await lab.drained("a");
      await lab.drained("b");
      return lab.stored();
    },
  },
  {
    rule: "policy-skipped",
    title: "a classic queue gets no dead-letter exchange, and a rejected message vanishes",
    bad: [
      [
        queue("work"),
        exchange("x", "fanout"),
        ...sink,
        policy("^work", { "dead-letter-exchange": "x", "delivery-limit": 5 }),
      ],
      0,
    ],
    good: [[queue("work"), exchange("x", "fanout"), ...sink, policy("^work", { "dead-letter-exchange": "x" })], 1],
    experiment: publishAndReject("work"),
  },
];

export const harmsWithoutPlugin: Harm[] = [
  refused("gate-plugin", "a gate", [quorum("q"), gate("q")], [quorum("q")]),
  {
    rule: "dedup-plugin-missing",
    title: "a dedup queue keeps a duplicate, like a plain one",
    bad: [[dedupQueue("q")], 2],
    good: [[queue("q")], 2],
    experiment: publishTwice("q"),
  },
  refused("dedup-plugin-missing", "a dedup exchange", [dedupExchange("x")], [exchange("x", "fanout")]),
];

/** A cache in memory does not claim to survive, so the broker is restarted only for the one on disk. */
export const restartHarm: Harm = {
  rule: "dedup-cache-disk",
  title: "a duplicate passes after a clean restart",
  bad: [
    [dedupExchange("x", { "x-cache-persistence": "disk" }), ...sink],
    [1, 2],
  ],
  good: [
    [dedupExchange("x", { "x-cache-persistence": "memory" }), ...sink],
    [1, 1],
  ],
  async experiment(lab) {
    const before = await publishTwice(["x"])(lab);
    if (lab.objects.exchanges[0]!.arguments["x-cache-persistence"] === "disk") await restart(lab);
    return [before, await publishTwice(["x"])(lab)];
  },
};

async function restart(lab: Lab) {
  await stop(lab.broker.servers.at(-1)!);
  await start(lab.broker.servers.at(-1)!);
  await lab.broker.whole();
  await lab.connect();
}

export const communityHarms: Harm[] = [
  {
    rule: "dedup-value-boolean",
    title: 'a queue with "false" drops a repeat',
    bad: [[queue("q", { [DEDUP]: "false" })], 1],
    good: [[queue("q", { [DEDUP]: false })], 2],
    experiment: publishTwice("q"),
  },
  {
    rule: "dedup-name-collision",
    title: "an empty queue refuses what another holds",
    bad: [
      [dedupQueue("a.b"), dedupQueue("A-b")],
      ["ack", "nack"],
    ],
    good: [
      [dedupQueue("a.b"), dedupQueue("ab")],
      ["ack", "ack"],
    ],
    experiment: async (lab) => [await lab.publish("a.b"), await lab.publish(lab.objects.queues[1]!.name)],
  },
  {
    rule: "dedup-queue-policy",
    title: "a policy with the key switches deduplication off",
    bad: [[dedupQueue("q"), policy("^q", { [DEDUP]: true })], 2],
    good: [[dedupQueue("q"), policy("^other", { [DEDUP]: true })], 1],
    experiment: publishTwice("q"),
  },
  {
    rule: "dedup-queue-policy",
    title: "deleting an unrelated policy switches deduplication off",
    bad: [[dedupQueue("q"), policy("^q", { "max-length": 9 })], 2],
    good: [[dedupQueue("q"), policy("^other", { "max-length": 9 })], 1],
    async experiment(lab) {
      await lab.broker.management.delete(api`policies/${lab.vhost}/p`);
      return publishTwice("q")(lab);
    },
  },
  {
    rule: "dedup-queue-policy",
    title: "a key outlives a message that a policy expired",
    bad: [[dedupQueue("q"), policy("^q", { "message-ttl": 50 })], "nack"],
    good: [[queue("q"), policy("^q", { "message-ttl": 50 })], "ack"],
    async experiment(lab) {
      expect(await lab.publish("q")).toBe("ack");
      await lab.drained("q");
      return lab.publish("q");
    },
  },
];

/** The vhost's name takes 16 characters of the limits. */
export const communityHarmsThatBreakTheBroker: Harm[] = [
  {
    rule: "dedup-name-too-long",
    title: "one character more for a queue closes the connection",
    bad: [[dedupQueue("q".repeat(243 - 16))], "connection closed"],
    good: [[dedupQueue("q".repeat(242 - 16))], "declared"],
  },
  {
    rule: "dedup-name-too-long",
    title: "one character more for an exchange closes the connection",
    bad: [[dedupExchange("x".repeat(240 - 16))], "connection closed"],
    good: [[dedupExchange("x".repeat(239 - 16))], "declared"],
  },
  {
    rule: "dedup-cache-settings",
    title: 'a size of "10k" closes the connection',
    bad: [[dedupExchange("x", { "x-cache-size": "10k" })], "connection closed"],
    good: [[dedupExchange("x", { "x-cache-size": "10000" })], "declared"],
  },
];

export const khepriClusterHarm: Harm = {
  rule: "dedup-exchange-khepri",
  title: "a publish through another node closes the connection",
  bad: [[dedupExchange("x"), ...sink], "closed"],
  good: [[exchange("x", "fanout"), dedupQueue("q"), bind("x", "q")], "ack"],
  async experiment(lab) {
    await lab.connect(1);
    return lab.publish(["x"]);
  },
};

const gated = [quorum("q"), gate("q")];
const toGate = [...gated, exchange("x", "fanout"), bind("x", "q.gate")];

export const gateHarms: Harm[] = [
  ...[{ "x-gate-window-ms": undefined }, { "x-gate-max-keys": "10k" }, { "x-max-length": 5 }].map((args) =>
    refused("gate-arguments", `a gate with a bad ${Object.keys(args).join()}`, [quorum("q"), gate("q", args)], gated),
  ),
  refused("gate-arguments", "a gate of another name", [quorum("q"), gate("q", {}, { name: "other" })], gated),
  refused("gate-arguments", "a quorum queue with a window", [quorum("q", { "x-gate-window-ms": 5 })], [quorum("q")]),
  refused("gate-target", "a classic target", [queue("q"), gate("q")], gated),
  {
    rule: "gate-target",
    title: "a gate without a target nacks",
    bad: [[gate("q")], "nack"],
    good: [gated, "ack"],
    experiment: (lab) => lab.publish("q.gate"),
  },
  {
    rule: "gate-bypassed",
    title: "one publish is stored twice",
    bad: [[...toGate, bind("x", "q")], 2],
    good: [toGate, 1],
    experiment: (lab) => lab.publish(["x"]).then(() => lab.stored()),
  },
  {
    rule: "gate-too-small",
    title: "a duplicate passes inside the window",
    bad: [[quorum("q"), gate("q", { "x-gate-window-ms": 60_000, "x-gate-max-keys": 2 })], 7],
    good: [[quorum("q"), gate("q", { "x-gate-window-ms": 60_000, "x-gate-max-keys": 6 })], 6],
    input: (vhost) => ({ gateRates: [{ vhost, gate: "q.gate", perSecond: 0.1 }] }),
    async experiment(lab) {
      for (const key of "abcdefa") await lab.publish("q.gate", key);
      return lab.stored();
    },
  },
];

const retrying = { "delayed-retry-type": "all", "delayed-retry-min": 5 };

export const harmsOn43: Harm[] = [
  refused(
    "removed-feature",
    "version 1",
    [queue("q", { "x-queue-version": 1 })],
    [queue("q", { "x-queue-version": 2 })],
  ),
  refused(
    "removed-feature",
    "three #",
    [queue("q"), bind("amq.topic", "q", "#.a.#.#")],
    [queue("q"), bind("amq.topic", "q", "#.a.#")],
  ),
  {
    rule: "removed-feature",
    title: "a transient queue",
    bad: [[queue("q", {}, { durable: false })], "connection closed"],
    good: [[queue("q")], "declared"],
  },
  refused(
    "policy-definition",
    "a retry without a delay",
    [policy("^q", { "delayed-retry-type": "all" })],
    [policy("^q", retrying)],
  ),
  refused(
    "policy-definition",
    "a longest delay below the shortest",
    [policy("^q", { ...retrying, "delayed-retry-max": 4 })],
    [policy("^q", { ...retrying, "delayed-retry-max": 5, "consumer-disconnected-timeout": 5 })],
  ),
];
