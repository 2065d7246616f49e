/** The community plugin's releases, and where each is known to work. */

const DOWNLOADS = "https://github.com/noxdafox/rabbitmq-message-deduplication/releases/download";

/** The maintainer publishes no checksums. This one is recorded by github.com/mpol1t/rabbitmq-dedup. */
const CHECKSUMS: Record<string, string> = {
  "0.7.3/plugins-rmqv4.2.x-erl27-elx1.18.zip": "c876032d502d8a02db6fab346f172a28f1680a134c3cc5ea99745b78eefc4424",
};

interface Broker {
  version: string;
  store: "khepri" | "mnesia";
  nodes: number;
}

interface Release {
  /** The first and last RabbitMQ version that it is made for. A series stands for all its versions. */
  brokers: [string, string];
  faults: { when: (broker: Broker) => boolean; reason: string }[];
}

const onKhepriCluster = ({ store, nodes }: Broker): boolean => store === "khepri" && nodes > 1;

const SPLIT_CACHE = {
  when: onKhepriCluster,
  reason: "on a Khepri cluster each node has its own exchange cache or none, so duplicates pass and connections close",
};

const RELEASES = new Map<string, Release>([
  ["0.6.4", { brokers: ["3.13", "4.0.5"], faults: [SPLIT_CACHE] }],
  [
    "0.7.1",
    {
      brokers: ["3.13", "4.1"],
      faults: [
        SPLIT_CACHE,
        {
          when: ({ version }) => compareVersions(version, "4.1.3") >= 0,
          reason: "on RabbitMQ 4.1.3 every second duplicate passes when confirms are on",
        },
      ],
    },
  ],
  [
    "0.7.2",
    { brokers: ["3.13", "4.2"], faults: [{ when: () => true, reason: "it lacks a library and cannot be enabled" }] },
  ],
  ["0.7.3", { brokers: ["3.13", "4.2"], faults: [SPLIT_CACHE] }],
  [
    "0.8.0",
    {
      brokers: ["3.13", "4.3"],
      faults: [
        { when: onKhepriCluster, reason: "it is reported to fail on Khepri clusters" },
        {
          when: ({ version, store }) => store === "mnesia" && compareVersions(version, "4.3") >= 0,
          reason: "RabbitMQ 4.3 has no Mnesia store",
        },
      ],
    },
  ],
]);

/** 0.7.3 is supported on Mnesia only. RabbitMQ 4.3 has no Mnesia, and needs the next release. */
export function defaultsFor(version: string): { release: string; store: Broker["store"] } {
  return compareVersions(version, "4.3") < 0
    ? { release: "0.7.3", store: "mnesia" }
    : { release: "0.8.0", store: "khepri" };
}

/** Throws unless this release is known, made for this broker, and free of recorded faults on it. */
export function checkRelease(name: string, broker: Broker): void {
  const reason = objection(name, broker);
  if (!reason) return;
  const { version, store, nodes } = broker;
  throw new Error(
    `The community plugin ${name} cannot be used on RabbitMQ ${version} with ${store} and ${nodes} ` +
      `${nodes === 1 ? "node" : "nodes"}: ${reason}. On RabbitMQ 4.2, release 0.7.3 works with store: mnesia, ` +
      `and plugin: bundled with either store.`,
  );
}

/** Where the archive for this broker is, and its checksum if one is recorded. */
export function archiveOf(release: string, version: string, mirror = DOWNLOADS): { url: string; sha256?: string } {
  const toolchain = compareVersions(version, "4.1") < 0 ? "erl26.2-elx1.16" : "erl27-elx1.18";
  const file = `${release}/plugins-rmqv${seriesOf(version)}.x-${toolchain}.zip`;
  const url = new URL(mirror);
  if (!url.pathname.endsWith(".zip")) url.pathname = `${url.pathname.replace(/\/+$/, "")}/${file}`;
  return { url: url.href, sha256: CHECKSUMS[file] };
}

function objection(name: string, broker: Broker): string | undefined {
  const release = RELEASES.get(name);
  if (!release) return `oncemq knows only releases ${[...RELEASES.keys()].join(", ")}`;
  const [first, last] = release.brokers;
  if (compareVersions(broker.version, first) < 0 || compareVersions(broker.version, last) > 0) {
    return `it is made for RabbitMQ ${first} to ${last}`;
  }
  return release.faults.find(({ when }) => when(broker))?.reason;
}

export const seriesOf = (version: string): string => version.split(".").slice(0, 2).join(".");

/** Compares as many parts as `bound` has. A version without a patch number counts as the newest of its series. */
export function compareVersions(version: string, bound: string): number {
  const parts = version.split(".").map(Number);
  const differences = bound.split(".").map((part, index) => (parts[index] ?? Infinity) - Number(part));
  return differences.find((difference) => difference !== 0) ?? 0;
}
