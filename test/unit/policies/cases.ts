/** For each rule, declarations on which it fires and their near misses. The first also serves the rule's reference. */
import type { CheckInput, Severity } from "../../../policies/index.ts";
import {
  AT_LEAST_ONCE,
  bind,
  chain,
  deadLetter,
  DEDUP,
  dedupExchange,
  dedupQueue,
  defaultType,
  exchange,
  gate,
  objects,
  type Part,
  policy,
  queue,
  quorum,
} from "./objects.ts";

type Input = Part[] | CheckInput;

export interface Case {
  severity: Severity;
  /** Part of the message: the value, the consequence or the fix. */
  says: string;
  fires: CheckInput;
  nearMiss: CheckInput;
}

const toInput = (input: Input): CheckInput => (Array.isArray(input) ? { objects: objects(input) } : input);
const of =
  (severity: Severity) =>
  (says: string, fires: Input, nearMiss: Input): Case => ({
    severity,
    says,
    fires: toInput(fires),
    nearMiss: toInput(nearMiss),
  });
const [error, warning] = [of("error"), of("warning")];

const on = (broker: CheckInput["broker"], ...parts: Part[]): CheckInput => ({ objects: objects(parts), broker });
const stack = (stack: CheckInput["stack"]): CheckInput => ({ objects: {}, stack });
const login = (user: string, password?: string) => stack({ credentials: [{ server: "RabbitMQ", user, password }] });
const declaring = (...parts: Part[]): CheckInput => ({ objects: objects(parts), declaring: true });
const atRate = (perSecond: number, ...parts: Part[]): CheckInput => ({
  objects: objects(parts),
  rates: [{ vhost: "/", exchange: "events", perSecond }],
});

const ordered = (retriesMs: number, ...parts: Part[]): CheckInput => ({
  objects: objects(parts),
  ordered: [{ vhost: "/", queue: "orders", retriesMs }],
});

const may = (configure: string, ...parts: Part[]): CheckInput => ({
  objects: { ...objects(parts), permissions: [{ vhost: "/", user: "billing", configure, write: "^$", read: "^$" }] },
});
const capped = (definition: Record<string, unknown>): CheckInput => ({
  objects: {},
  operatorPolicies: policy("^orders", definition, { name: "cap" }).policies,
});
/** The tests of the file reader show when it reports these. */
const reported = (rule: string, severity: Severity, message: string): CheckInput => ({
  objects: {},
  reported: [{ rule, severity, subject: { kind: "queue", vhost: "/", name: "orders" }, message }],
});
const dated = (version: string, today: string): CheckInput => ({ objects: {}, broker: { version }, today });
const hashed = [exchange("shards", "x-consistent-hash"), queue("orders")];

const single = { "x-single-active-consumer": true };
const bundled = { plugin: "bundled" } as const;
const ttl = { "x-message-ttl": 5000 };
const delay = (exchange: string, key?: string) => queue("delay", { ...deadLetter(exchange, key), ...ttl });
const events = [dedupExchange("events"), bind("events", "orders")];
const disk = dedupExchange("events", { "x-cache-persistence": "disk" });
const dead = (type: string, key = "") => [exchange("dead", type), queue("parked"), bind("dead", "parked", key)];
const full = { "x-max-length": 10, "x-overflow": "reject-publish" };

const gated = [quorum("orders"), gate("orders"), exchange("events", "topic"), bind("events", "orders.gate", "a")];
const [v42, v43] = [{ version: "4.2.5" }, { version: "4.3.5" }];
const gateAt = (perSecond: number): CheckInput => ({
  objects: objects(gated),
  gateRates: [{ vhost: "/", gate: "orders.gate", perSecond }],
});

export const cases: Record<string, Case[]> = {
  "gate-plugin": [
    error("`plugin: bundled` under oncemq:rabbitmq", on({ plugin: "community" }, ...gated), on(bundled, ...gated)),
    error("has no plugin", on({ plugin: "none" }, ...gated), gated),
  ],
  "gate-arguments": [
    error("has no x-gate-window-ms", [gate("orders", { "x-gate-window-ms": undefined })], [gate("orders")]),
    error('"10k"', [gate("orders", { "x-gate-max-keys": "10k" })], [gate("orders", { "x-gate-max-keys": "10" })]),
    error("has x-gate-target 5", [gate("orders", { "x-gate-target": 5 })], [gate("orders")]),
    error('with "orders."', [gate("orders", {}, { name: "orders-gate" })], [gate("orders", {}, { name: "orders.a" })]),
    error("Set it on the target", [gate("orders", { "x-max-length": 5 })], [gate("orders", { "x-owner": "a" })]),
    error("auto-delete", [gate("orders", {}, { auto_delete: true })], [gate("orders")]),
    error("is not a gate", [quorum("orders", { "x-gate-window-ms": 5 })], [quorum("orders")]),
  ],
  "gate-target": [
    error("undeclared", [gate("orders")], [gate("orders"), quorum("orders")]),
    error("classic", [gate("orders"), queue("orders")], [gate("orders"), queue("orders"), defaultType("quorum")]),
  ],
  "gate-bypassed": [
    error("stored twice", [...gated, bind("events", "orders", "a")], gated),
    warning(
      "duplicates pass",
      [...gated, ...dead("fanout"), bind("dead", "orders")],
      [...gated, ...dead("fanout"), bind("dead", "orders"), delay("dead")],
    ),
  ],
  "gate-too-small": [error("Raise maxKeys to 1200", gateAt(2), gateAt(1))],
  "dead-letter-through-gate": [
    warning("dropped as a duplicate", [...gated, delay("events", "a")], [...gated, delay("", "orders")]),
    warning(
      '"orders.gate"',
      [quorum("orders"), gate("orders"), delay("", "orders.gate")],
      [quorum("orders", deadLetter("", "delay")), gate("orders"), delay("", "orders.gate")],
    ),
  ],
  "dedup-plugin-missing": [
    error("keeps every duplicate", on({ plugin: "none" }, dedupQueue("orders")), on({}, dedupQueue("orders"))),
    error(
      "refuses the exchange",
      on({ plugin: "none" }, dedupExchange("events")),
      on(bundled, dedupExchange("events")),
    ),
  ],
  "dedup-argument-misplaced": [
    error(
      "duplicates pass",
      [exchange("events", "topic", { [DEDUP]: true })],
      [exchange("events", "topic", { [DEDUP]: false })],
    ),
    error("x-cache-size", [queue("orders", { "x-cache-size": 10 })], [dedupExchange("events")]),
    warning("x-cache-ttl", [dedupQueue("orders", { "x-cache-ttl": 10 })], [dedupQueue("orders")]),
    error(
      "the header in which each message carries its key",
      [bind("amq.topic", "orders", "", { arguments: { "x-deduplication-header": "id" } })],
      [bind("amq.match", "orders", "", { arguments: { "x-deduplication-header": "id" } })],
    ),
  ],
  "dedup-name-collision": [
    error(
      "Rename one",
      [dedupQueue("orders.eu"), dedupQueue("Orders-EU")],
      [dedupQueue("orders.eu"), queue("Orders-EU")],
    ),
    error("shares", [dedupExchange("a b"), dedupExchange("a_/b")], [dedupExchange("a b"), dedupQueue("a_/b")]),
    error(
      "shares",
      [dedupQueue("z", {}, { vhost: "v_w" }), dedupQueue("w_z", {}, { vhost: "v" })],
      on(bundled, dedupQueue("z", {}, { vhost: "v_w" }), dedupQueue("w_z", {}, { vhost: "v" })),
    ),
  ],
  "dedup-name-too-long": [
    error("by 1.", [dedupQueue("q".repeat(243))], [dedupQueue("q".repeat(242))]),
    error("by 1.", [dedupExchange("x".repeat(240))], [dedupExchange("x".repeat(239))]),
    error("by 13.", [dedupQueue("q".repeat(255))], on(bundled, dedupQueue("q".repeat(255)))),
  ],
  "dedup-queue-type": [
    error("is a quorum queue", [quorum("orders", { [DEDUP]: true })], [quorum("orders", { [DEDUP]: false })]),
    error("is a stream", [dedupQueue("orders", { "x-queue-type": "stream" })], [dedupQueue("orders")]),
    error(
      "by its vhost's default",
      [defaultType("quorum"), dedupQueue("orders")],
      [defaultType("quorum"), dedupQueue("orders", { "x-queue-type": "classic" })],
    ),
    error(
      "keeps every duplicate",
      [quorum("orders"), policy("^ord", { [DEDUP]: true })],
      [
        quorum("orders"),
        policy("^ord", { [DEDUP]: true }),
        policy("ers$", { "max-length": 9 }, { name: "top", priority: 1 }),
      ],
    ),
  ],
  "dedup-value-boolean": [
    error(
      '"false", which is not a boolean',
      [queue("orders", { [DEDUP]: "false" })],
      [queue("orders", { [DEDUP]: false })],
    ),
    error("0, which", [queue("orders", { [DEDUP]: 0 })], [dedupQueue("orders")]),
    warning('"true", which', [queue("orders", { [DEDUP]: "true" })], [dedupQueue("orders")]),
    error("refuses the policy", [policy("^ord", { [DEDUP]: "true" })], [policy("^ord", { [DEDUP]: true })]),
  ],
  "dedup-queue-policy": [
    error(
      "deleting that policy",
      [dedupQueue("orders"), policy(".*", { "max-length": 9 }, { name: "limit" })],
      [dedupQueue("orders"), policy(".*", { "max-length": 9 }, { "apply-to": "quorum_queues" })],
    ),
    error(
      "blocks later messages",
      [dedupQueue("orders"), policy("^ord", { "message-ttl": 9 })],
      on(bundled, dedupQueue("orders"), policy("^ord", { "message-ttl": 9 })),
    ),
    error(
      "on top of the argument",
      [dedupQueue("orders"), policy("^ord", { [DEDUP]: true })],
      [dedupQueue("orders"), policy("^ord", { [DEDUP]: true }, { vhost: "other" })],
    ),
    error(
      "every second edit",
      [queue("orders"), policy("^ord", { [DEDUP]: true })],
      [queue("orders"), policy("^ord", { [DEDUP]: false })],
    ),
  ],
  "dedup-queue-ttl": [
    warning("x-message-ttl 5000", [dedupQueue("orders", ttl)], on(bundled, dedupQueue("orders", ttl))),
  ],
  "dedup-queue-shared-publish": [
    warning(
      'the plain queue "audit"',
      [
        exchange("events"),
        dedupQueue("orders"),
        queue("audit"),
        bind("events", "orders", "a"),
        bind("events", "audit", "a"),
      ],
      [
        exchange("events"),
        dedupQueue("orders"),
        queue("audit"),
        bind("events", "orders", "a"),
        bind("events", "audit", "b"),
      ],
    ),
  ],
  "duplicates-dead-lettered": [
    warning('"maxlen"', [dedupQueue("orders", deadLetter("dead"))], [queue("orders", deadLetter("dead"))]),
  ],
  "dead-letter-into-dedup-queue": [
    error(
      "original of a retry is unacknowledged",
      [delay("", "orders"), dedupQueue("orders")],
      [quorum("delay", { ...deadLetter("", "orders"), ...ttl, ...AT_LEAST_ONCE }), dedupQueue("orders")],
    ),
    warning(
      "gets there first",
      [delay("", "orders"), dedupQueue("orders", deadLetter("", "delay"))],
      [delay("", "orders"), queue("orders", deadLetter("", "delay"))],
    ),
    warning(
      "can dead-letter",
      [delay("amq.match"), dedupQueue("orders"), bind("amq.match", "orders")],
      [delay("amq.direct", "a"), dedupQueue("orders"), bind("amq.direct", "orders", "b")],
    ),
  ],
  "dedup-cache-settings": [
    error(
      'x-cache-size "10k"',
      [dedupExchange("events", { "x-cache-size": "10k" })],
      [dedupExchange("events", { "x-cache-size": "10" })],
    ),
    error("has no x-cache-size", [exchange("events", DEDUP)], [exchange("events", DEDUP, { "x-cache-size": 1 })]),
    error(
      "x-cache-ttl 0",
      [dedupExchange("events", { "x-cache-ttl": 0 })],
      [dedupExchange("events", { "x-cache-ttl": 1 })],
    ),
    error('"ram"', [dedupExchange("events", { "x-cache-persistence": "ram" })], [disk]),
  ],
  "dedup-cache-no-ttl": [
    warning("fills up", [exchange("events", DEDUP, { "x-cache-size": 9 })], [dedupExchange("events")]),
  ],
  "dedup-cache-too-small": [
    error(
      "Raise maxKeys to 60000",
      atRate(100, dedupExchange("events", { "x-cache-size": 59_999 })),
      atRate(100, dedupExchange("events", { "x-cache-size": 60_000 })),
    ),
  ],
  "dedup-cache-disk": [
    error(
      "forgotten",
      on({ nodes: 1 }, disk),
      on({ nodes: 1 }, dedupExchange("events", { "x-cache-persistence": "memory" })),
    ),
    error(
      "forgotten",
      on({ nodes: 3, store: "khepri" }, disk),
      on({ nodes: 3, store: "khepri" }, dedupExchange("events")),
    ),
    warning("Mnesia cluster", on({ nodes: 3, store: "mnesia" }, disk), [dedupExchange("events")]),
  ],
  "dedup-exchange-policy": [
    warning(
      "gets x-cache-ttl from policy",
      [dedupExchange("events"), policy("^ev", { "x-cache-ttl": 9 }, { name: "window" })],
      [dedupExchange("events"), policy("^ev", { "x-cache-ttl": 9 }, { "apply-to": "queues" })],
    ),
  ],
  "dedup-exchange-routing-key": [
    warning('"order.paid"', [dedupExchange("events"), bind("events", "orders", "order.paid")], events),
  ],
  "dedup-exchange-khepri": [
    error("Mnesia", on({ store: "khepri", nodes: 3 }, ...events), on({ store: "mnesia", nodes: 3 }, ...events)),
    error(
      "Mnesia",
      on({ store: "khepri", nodes: 2 }, ...events),
      on({ store: "khepri", nodes: 2, ...bundled }, ...events),
    ),
    warning("Mnesia", on({ store: "khepri" }, ...events), on({ store: "khepri", nodes: 1 }, ...events)),
  ],
  "dedup-exchange-remembers-lost": [
    warning("reaches no queue", [dedupExchange("events")], [...events, queue("orders")]),
    warning(
      "refuses publishes",
      [...events, queue("orders", full)],
      [...events, queue("orders", { "x-max-length": 10 })],
    ),
  ],
  "duplicates-to-alternate": [
    error(
      'queue "orders" gets both copies',
      [
        dedupExchange("events", { "alternate-exchange": "amq.fanout" }),
        queue("orders"),
        bind("events", "orders"),
        bind("amq.fanout", "orders"),
      ],
      [
        dedupExchange("events"),
        exchange("inner", "topic", { "alternate-exchange": "amq.fanout" }),
        chain("events", "inner"),
      ],
    ),
    warning("not returned", [...events, policy("^ev", { "alternate-exchange": "amq.fanout" })], events),
  ],
  "dead-letter-through-dedup-exchange": [
    error(
      "retries vanish",
      [...events, queue("orders"), delay("events")],
      [...events, queue("orders"), delay("", "orders")],
    ),
    error(
      'through the dedup exchange "events"',
      [...events, delay("amq.topic", "a.b"), chain("amq.topic", "events", "a.*")],
      [...events, delay("amq.topic", "b.a"), chain("amq.topic", "events", "a.*")],
    ),
    warning(
      "can dead-letter",
      [...events, delay("amq.match"), chain("amq.match", "events")],
      [...events, delay("amq.match")],
    ),
  ],
  "unknown-argument": [
    error(
      'Did you mean "x-dead-letter-exchange"?',
      [queue("orders", { "x-deadletter-exchange": "dead" })],
      [queue("orders", deadLetter("dead"))],
    ),
    error(`Did you mean "${DEDUP}"?`, [queue("orders", { "x-message-deduplicaton": true })], [dedupQueue("orders")]),
    error(
      'Did you mean "alternate-exchange"?',
      [exchange("events", "topic", { "x-alternate-exchange": "rest" })],
      [exchange("events", "topic", { "alternate-exchange": "rest" })],
    ),
    warning('Did you mean "x-message-ttl"?', [queue("orders", { messageTtl: 5 })], [queue("orders", ttl)]),
    warning("unless a plugin", [queue("orders", { "x-owner": "billing" })], [queue("orders")]),
    warning(
      "x-delayed-retry-min",
      on(v42, quorum("orders", { "x-delayed-retry-min": 5 })),
      on(v43, quorum("orders", { "x-delayed-retry-min": 5 })),
    ),
  ],
  "argument-value": [
    error('x-message-ttl "5000"', [queue("orders", { "x-message-ttl": "5000" })], [queue("orders", ttl)]),
    error("from 0 to 255", [queue("orders", { "x-max-priority": 256 })], [queue("orders", { "x-max-priority": 255 })]),
    error("at its first return", on({ version: "3.13.7" }, quorum("orders")), on({ version: "4.0" }, quorum("orders"))),
    error(
      "at its first return",
      on({ version: "3.13.7" }, quorum("orders", { "x-delivery-limit": 5 }), policy("", { "delivery-limit": -1 })),
      on({ version: "3.13.7" }, quorum("orders", { "x-delivery-limit": 5 })),
    ),
    error("x-expires 0", [queue("orders", { "x-expires": 0 })], [queue("orders", { "x-expires": 1 })]),
    error(
      "without x-dead-letter-exchange",
      [queue("orders", { "x-dead-letter-routing-key": "a" })],
      [queue("orders", deadLetter("", "a"))],
    ),
    warning("cannot use", [quorum("orders", { "x-delivery-limit": "5" })], [quorum("orders")]),
    error(
      'x-match "some"',
      [bind("amq.match", "orders", "", { arguments: { "x-match": "some" } })],
      [bind("amq.match", "orders", "", { arguments: { "x-match": "any" } })],
    ),
  ],
  "queue-type-refuses": [
    error("x-max-priority", [quorum("orders", { "x-max-priority": 5 })], [queue("orders", { "x-max-priority": 5 })]),
    error("by default", [defaultType("stream"), queue("orders", ttl)], [defaultType("quorum"), queue("orders", ttl)]),
    error(
      "not durable",
      [quorum("orders", {}, { durable: false })],
      [defaultType("quorum"), queue("orders", {}, { durable: false })],
    ),
    warning("x-delivery-limit", on({ version: "3.8.9" }, queue("orders", { "x-delivery-limit": 5 })), [
      quorum("orders"),
    ]),
    error(
      "RabbitMQ 4.3.5 refuses",
      on(v43, queue("orders", { "x-consumer-timeout": 5 })),
      on({ version: "4.3.1" }, queue("orders", { "x-consumer-timeout": 5 })),
    ),
  ],
  "ineffective-setting": [
    warning(
      "falls back to unconfirmed",
      [quorum("orders", { ...deadLetter("dead"), "x-dead-letter-strategy": "at-least-once" })],
      [quorum("orders", { ...deadLetter("dead"), ...AT_LEAST_ONCE })],
    ),
    warning(
      "no dead-letter exchange",
      [quorum("orders", AT_LEAST_ONCE)],
      [quorum("orders", AT_LEAST_ONCE), policy("", { "dead-letter-exchange": "dead" })],
    ),
    warning(
      'takes for "drop-head"',
      [quorum("orders", { "x-overflow": "reject-publish-dlx" })],
      [queue("orders", { "x-overflow": "reject-publish-dlx" })],
    ),
    warning(
      "a classic queue ignores",
      [queue("orders", { "x-quorum-target-group-size": 3 })],
      [quorum("orders", { "x-quorum-target-group-size": 3 })],
    ),
  ],
  "removed-feature": [
    error("ha-mode", on({ version: "4.0.5" }, policy(".*", { "ha-mode": "all" }, { name: "mirror" })), [
      policy(".*", { "max-length": 9 }),
    ]),
    warning("ha-mode", on({ version: "3.13.7" }, policy(".*", { "ha-mode": "all" })), [
      policy(".*", { "max-length": 9 }),
    ]),
    warning(
      "version 1 is gone",
      [queue("orders", { "x-queue-version": 1 })],
      [queue("orders", { "x-queue-version": 2 })],
    ),
    warning('"lazy"', [queue("orders", { "x-queue-mode": "lazy" })], [queue("orders")]),
    ...[{ "x-queue-version": 1 }, { "x-queue-master-locator": "balanced" }].map((args) =>
      error("RabbitMQ 4.3 refuses", on(v43, queue("orders", args)), on(v43, queue("orders"))),
    ),
    error(
      "transient_nonexcl_queues",
      on(v43, queue("orders", {}, { durable: false })),
      on(v42, queue("orders", {}, { durable: false })),
    ),
    error(
      "at most 2",
      on(v43, bind("amq.topic", "orders", "#.a.#.b.#")),
      on(v43, bind("amq.topic", "orders", "#.a#.#")),
    ),
    warning("at most 2", on({ version: "4.3.4" }, bind("amq.topic", "orders", "#.#.#")), [
      bind("amq.direct", "orders", "#.#.#"),
    ]),
  ],
  "exchange-type": [
    error('Did you mean "topic"?', [exchange("events", "topics")], [exchange("events", "topic")]),
    error(`Did you mean "${DEDUP}"?`, [exchange("events", "x-message-deduplicaton")], [exchange("events", "x-lvc")]),
  ],
  "reserved-name": [
    error("cannot declare it", declaring(queue("amq.orders")), declaring(queue("amqp.orders"))),
    warning("skips it", [exchange("amq.orders")], [exchange("amq.direct")]),
  ],
  "binding-target-exists": [
    error(
      'undeclared exchange "events"',
      [queue("orders"), bind("events", "orders")],
      [queue("orders"), bind("amq.topic", "orders")],
    ),
    error(
      'undeclared queue "orders"',
      [queue("orders", {}, { vhost: "other" }), ...events],
      [queue("orders"), ...events],
    ),
    error(
      'undeclared exchange "inner"',
      [queue("inner"), chain("amq.topic", "inner")],
      [exchange("inner"), chain("amq.topic", "inner")],
    ),
  ],
  "alternate-exchange-exists": [
    error(
      '"rest"',
      [exchange("events", "topic", { "alternate-exchange": "rest" })],
      [exchange("events", "topic", { "alternate-exchange": "rest" }), exchange("rest")],
    ),
  ],
  "dead-letter-target-exists": [
    error("vanish", [queue("orders", deadLetter("dead"))], [queue("orders", deadLetter("dead")), exchange("dead")]),
    error(
      'exchange "gone"',
      [queue("orders"), policy("^ord", { "dead-letter-exchange": "gone" })],
      [queue("orders", deadLetter("amq.fanout")), policy("^ord", { "dead-letter-exchange": "gone" })],
    ),
    error(
      "pile up",
      [quorum("orders", { ...deadLetter("dead"), ...AT_LEAST_ONCE })],
      [quorum("orders", deadLetter("", "a"))],
    ),
  ],
  "dead-letter-routes": [
    error(
      'routing key "failed"',
      [queue("orders", deadLetter("dead", "failed")), ...dead("direct", "parked")],
      [queue("orders", deadLetter("dead", "parked")), ...dead("direct", "parked")],
    ),
    error(
      "the default exchange",
      [queue("orders", deadLetter("", "parked"))],
      [queue("orders", deadLetter("", "parked")), queue("parked")],
    ),
    error(
      "reaches no queue",
      [queue("orders", deadLetter("first", "a")), exchange("first"), ...dead("fanout")],
      [
        queue("orders", deadLetter("first", "a")),
        exchange("first", "direct", { "alternate-exchange": "dead" }),
        ...dead("fanout"),
      ],
    ),
    warning(
      'routing key "b"',
      [
        queue("orders", deadLetter("dead")),
        bind("amq.direct", "orders", "a"),
        bind("amq.direct", "orders", "b"),
        ...dead("topic", "a"),
      ],
      [
        queue("orders", deadLetter("dead")),
        bind("amq.direct", "orders", "a"),
        bind("amq.direct", "orders", "b"),
        ...dead("topic", "*"),
      ],
    ),
    error(
      'routing key "a"',
      [...gated.slice(1), quorum("orders", deadLetter("dead")), ...dead("direct", "b")],
      [...gated.slice(1), quorum("orders", deadLetter("dead")), ...dead("direct", "a")],
    ),
  ],
  "dead-letter-loop": [
    error(
      "with no delay",
      [queue("orders", deadLetter("", "delay")), queue("delay", deadLetter("", "orders"))],
      [queue("orders", deadLetter("", "delay")), delay("", "orders")],
    ),
    error("to itself", [queue("orders", deadLetter(""))], [queue("orders", deadLetter("", "parked")), queue("parked")]),
    error(
      "message-ttl all the way",
      [queue("orders", { ...deadLetter("", "delay"), ...ttl }), delay("", "orders")],
      [queue("orders", { ...deadLetter("", "delay"), ...ttl }), delay("", "parked"), queue("parked")],
    ),
    error(
      "dead-letters to itself",
      [...gated.slice(1), quorum("orders", deadLetter("events"))],
      [...gated.slice(1), quorum("orders", deadLetter("events", "b"))],
    ),
  ],
  "ttl-drops": [
    warning("message-ttl 5000", [queue("orders", ttl)], [delay("dead")]),
    warning(
      "message-ttl 9 ",
      [queue("orders", ttl), policy("", { "message-ttl": 9 })],
      [queue("orders"), policy("^x", { "message-ttl": 9 })],
    ),
    warning(
      "expires 9",
      [queue("orders", { "x-expires": 9, ...deadLetter("dead") })],
      [queue("orders", deadLetter("dead"))],
    ),
  ],
  "overflow-drops": [
    warning("max-length 10", [queue("orders", { "x-max-length": 10 })], [queue("orders", full)]),
    warning(
      "max-length-bytes 9",
      { objects: objects([queue("orders")]), operatorPolicies: policy("", { "max-length-bytes": 9 }).policies },
      [queue("orders", { "x-max-length-bytes": 9, "x-queue-type": "stream" })],
    ),
  ],
  "delivery-limit-drops": [
    warning(
      "returned 21 times",
      [queue("orders", { "x-queue-type": "quorum" })],
      on({ version: "3.13" }, queue("orders", { "x-queue-type": "quorum" })),
    ),
    warning(
      "set the limit to 1000000",
      on({ version: "3.13" }, quorum("orders", { "x-delivery-limit": 3 })),
      on({ version: "3.13" }, quorum("orders", { "x-delivery-limit": 1_000_000 })),
    ),
    warning("returned 4 times", [quorum("orders"), policy("", { "delivery-limit": 3 })], [quorum("orders")]),
  ],
  "order-not-kept": [
    error(
      "goes to the back",
      ordered(0, quorum("orders", single)),
      ordered(0, quorum("orders", { ...single, "x-delivery-limit": 9 })),
    ),
    warning(
      "delivery-limit -1",
      [queue("orders", { "x-queue-type": "quorum", ...single }), policy("", { "delivery-limit": -1 })],
      [quorum("orders", { ...single, "x-delivery-limit": 9 }), policy("", { "delivery-limit": -1 })],
    ),
    error("overtake", ordered(0, queue("orders", { ...single, "x-max-priority": 2 })), [
      queue("orders", { ...single, "x-max-priority": 2 }),
    ]),
    error(
      "side by side",
      ordered(0, queue("orders", { "x-single-active-consumer": false })),
      ordered(0, queue("orders", single)),
    ),
  ],
  "retries-outlast-timeout": [
    error(
      "add up to 1h",
      ordered(3_600_000, queue("orders", single)),
      ordered(3_600_000, queue("orders", { ...single, "x-consumer-timeout": 7_200_000 })),
    ),
    error(
      "60000 ms",
      ordered(60_000, queue("orders", single), policy("", { "consumer-timeout": 60_000 })),
      ordered(60_000, queue("orders", single)),
    ),
  ],
  "transient-object": [
    warning("with its messages", [queue("orders", {}, { durable: false })], [queue("orders")]),
    warning("auto-delete", [queue("orders", {}, { auto_delete: true })], [queue("orders")]),
    warning("with its bindings", [exchange("events", "topic", {}, { durable: false })], [exchange("events")]),
  ],
  "policy-definition": [
    error(
      'Did you mean "max-length"?',
      [policy("", { "x-max-length": 9 }, { name: "limit" })],
      [policy("", { "max-length": 9 })],
    ),
    error('overflow to "reject"', [policy("", { overflow: "reject" })], [policy("", { overflow: "reject-publish" })]),
    error("sets nothing", [policy("", {})], [policy("", { expires: 1 })]),
    error(
      'applies to "queue"',
      [policy("", { expires: 1 }, { "apply-to": "queue" })],
      [policy("", { expires: 1 }, { "apply-to": "queues" })],
    ),
    warning("unless a plugin", [policy("", { colour: "red" })], [policy("", { "federation-upstream-set": "all" })]),
    error("new in RabbitMQ 4.3", on(v42, policy("^o", { "delayed-retry-min": 5 })), [
      policy("^o", { "delayed-retry-min": 5 }),
    ]),
    error(
      "without delayed-retry-min",
      [policy("^o", { "delayed-retry-type": "all" })],
      [policy("^o", { "delayed-retry-type": "disabled" })],
    ),
    error(
      "below",
      [policy("^o", { "delayed-retry-min": 5, "delayed-retry-max": 4 })],
      [policy("^o", { "delayed-retry-min": 5, "delayed-retry-max": 5 })],
    ),
  ],
  "app-can-delete": [
    warning(
      'with its messages, by user "billing"',
      may("^(a\\.b|orders)$", queue("orders")),
      may("^$", queue("orders")),
    ),
    warning("with its bindings", may("^(a\\|b|c)$", exchange("a|b")), may("^(a\\|b|c)$", exchange("a"))),
    warning("covers both", may("^(orders)$", queue("orders"), exchange("orders")), may(".*", queue("orders"))),
  ],
  "operator-policy-definition": [
    error("Move that key", capped({ "dead-letter-exchange": "dead" }), capped({ "max-length": 9 })),
    error("a whole number", capped({ "max-length": "9" }), capped({ "max-length": 9 })),
  ],
  "policy-pattern-invalid": [
    error("nothing for * to repeat", [policy("*", { expires: 1 }, { name: "idle" })], [policy(".*+", { expires: 1 })]),
    error("leaves a group open", [policy("^(orders", { expires: 1 })], [policy("^[(]orders", { expires: 1 })]),
  ],
  "exchange-type-refuses": [
    error("for a weight", [...hashed, bind("shards", "orders")], [...hashed, bind("shards", "orders", "1")]),
  ],
  "import-refused": [
    error(
      "refuses the file",
      reported(
        "import-refused",
        "error",
        'has durable "true", so the broker refuses the file. Write true or false, without quotes.',
      ),
      [queue("orders")],
    ),
  ],
  "import-differs": [
    warning(
      "twice",
      reported(
        "import-differs",
        "warning",
        'has the key "durable" twice, and the broker reads only the first. Remove one.',
      ),
      [queue("orders")],
    ),
  ],
  "policy-pattern": [
    warning(
      "^orders++",
      [policy("^orders++", { expires: 1 }, { name: "idle" })],
      [policy("(?i)^(orders)", { expires: 1 })],
    ),
    warning("PCRE", [policy("[[:alpha:]]", { expires: 1 })], [policy("^(?!amq\\.)", { expires: 1 })]),
  ],
  "policy-skipped": [
    error(
      "does not support delivery-limit",
      [queue("orders"), policy("", { "dead-letter-exchange": "dead", "delivery-limit": 5 }, { name: "safe" })],
      [quorum("orders"), policy("", { "dead-letter-exchange": "dead", "delivery-limit": 5 })],
    ),
    warning(
      "does not get max-length",
      [quorum("orders"), policy("", { "max-length": 9, "ha-mode": "all" })],
      [quorum("orders"), policy("", { "ha-mode": "all" })],
    ),
  ],
  "policy-priority-tie": [
    warning(
      "both of priority 0",
      [
        queue("orders"),
        policy("^ord", { expires: 1 }, { name: "idle" }),
        policy(".*", { "max-length": 9 }, { name: "limit" }),
      ],
      [
        queue("orders"),
        policy("^ord", { expires: 1 }, { priority: 1 }),
        policy(".*", { "max-length": 9 }, { name: "limit" }),
      ],
    ),
  ],
  "even-cluster-size": [warning("Run 3 or 5", on({ nodes: 4 }), on({ nodes: 3 }))],
  "too-few-sentinels": [warning("2 Sentinels", stack({ sentinels: 2 }), stack({ sentinels: 3 }))],
  "redis-eviction": [
    error('"allkeys-lru"', stack({ redisEvictionPolicy: "allkeys-lru" }), stack({ redisEvictionPolicy: "noeviction" })),
  ],
  "broker-version": [
    warning("CVE-2026-66079, by which", dated("4.2.5", "2026-12-01"), dated("4.2.10", "2026-07-31")),
    warning("upgrade to 4.3.5 or later", dated("4.3.0", "2026-09-01"), dated("4.3", "2026-09-01")),
    warning("ended on 2026-11-30", dated("4.3.5", "2026-12-01"), dated("4.3.5", "2026-11-30")),
    warning("3.8 has ended", dated("3.8.9", "2026-12-01"), dated("4.10.0", "2026-12-01")),
  ],
  "floating-image-tag": [
    warning(
      '"4-management"',
      stack({ images: ["rabbitmq:4-management"] }),
      stack({ images: ["rabbitmq:4.2.5-management"] }),
    ),
    warning("no tag", stack({ images: ["mirror:5000/redis"] }), stack({ images: ["mirror:5000/redis@sha256:0a"] })),
  ],
  "default-credentials": [
    warning("well-known password", login("guest", "guest"), login("guest", "c1f0a9d2e47b")),
    warning("default account", login("guest"), login("billing")),
  ],
  unchecked: [
    warning(
      "a preview cannot tell all the exchanges",
      { objects: objects([queue("orders", deadLetter("dead"))]), incomplete: ["exchanges"] },
      { objects: objects([queue("orders")]), incomplete: ["exchanges"] },
    ),
  ],
};
