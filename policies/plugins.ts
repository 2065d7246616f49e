/** What each deduplication plugin can do. infra/plugins/releases.ts lists the faults of single community releases. */
export const PLUGINS = {
  bundled: {
    application: "oncemq_dedup",
    /** The RabbitMQ series that it was tested on, and the only ones that it runs on. */
    series: ["4.2", "4.3"],
    /** The values of `x-message-deduplication` that mean off. */
    offValues: [false, "false", 0, "0"] as unknown[],
    /** A RabbitMQ policy neither switches a queue's deduplication off nor leaves keys behind. */
    policySafe: true,
    /** A queue holds a key exactly as long as its message, whatever the TTLs. */
    ttlSafe: true,
    /** Every object has a cache of its own, whatever its name. */
    anyName: true,
    khepriCluster: true,
    /** An exchange without bindings keeps no key. */
    skipsUnbound: true,
    /** It has the queue type that deduplicates for a quorum queue. */
    gates: true,
  },
  community: {
    application: "rabbitmq_message_deduplication",
    offValues: [false] as unknown[],
    policySafe: false,
    ttlSafe: false,
    anyName: false,
    khepriCluster: false,
    skipsUnbound: false,
    gates: false,
  },
};

export type Capability = "policySafe" | "ttlSafe" | "anyName" | "khepriCluster" | "skipsUnbound";
