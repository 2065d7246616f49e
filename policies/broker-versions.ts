/** RabbitMQ's support dates and advisories, from rabbitmq.com's release information and its list of advisories. */
export const BROKER_VERSIONS = {
  /** The day on which both were read. A newer series, or a later advisory, is unknown here. */
  asOf: "2026-08-22",
  /** The last day of community support, oldest first. That of every older series ended earlier. */
  supportEnds: { "4.1": "2026-01-31", "4.2": "2026-07-31", "4.3": "2026-11-30" } as Record<string, string>,
  /** Rated high, and in need of no optional plugin. `fixedIn` has the first sound version of each affected series. */
  advisories: [
    {
      id: "CVE-2026-66079",
      harm: "a client without a login can crash a node",
      fixedIn: ["3.13.15", "4.0.20", "4.1.11", "4.2.6"],
    },
    { id: "CVE-2026-67238", harm: "a client can crash a node with reply-to names", fixedIn: ["4.2.7", "4.3.1"] },
    { id: "CVE-2026-67236", harm: "the management UI keeps a password in a cookie", fixedIn: ["4.2.8", "4.3.2"] },
    { id: "CVE-2026-67419", harm: "a topic binding can exhaust the processor", fixedIn: ["4.3.5"] },
  ],
};
