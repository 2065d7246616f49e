import { readdirSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { packagePath } from "../../../../../infra/base/package.ts";
import { render } from "../../../../../infra/targets/kubernetes/render.ts";
import { defineTopology } from "../../../../../topology/index.ts";

const parse = (yaml: string): any[] => parseAllDocuments(yaml, { version: "1.1" }).map((each) => each.toJS());

function rendered({ kubernetes, ...servers }: Record<string, object> = {}, apps = {}) {
  const settings = { kubernetes: { namespace: "queues", ...kubernetes }, ...servers };
  const all = parse(render(settings, defineTopology({ vhost: "shop", apps })));
  const ofKind = (kind: string) => all.filter((object) => object.kind === kind);
  const find = (kind: string, name: string) => ofKind(kind).find(({ metadata }) => metadata.name === `oncemq-${name}`);
  const pods = [...ofKind("StatefulSet"), ...ofKind("Job")].map(({ spec }) => spec.template.spec);
  return {
    ofKind,
    find,
    pods,
    containers: pods.flatMap((pod) => [...(pod.initContainers ?? []), ...pod.containers]),
    broker: find("StatefulSet", "rabbitmq").spec.template,
    files: ofKind("ConfigMap").find(({ metadata }) => metadata.name.startsWith("oncemq-rabbitmq")).data,
  };
}

const defaults = rendered();

describe("every part", () => {
  test("runs a pinned official image without privileges, within requests and limits", () => {
    expect(defaults.pods).toHaveLength(5);
    for (const pod of defaults.pods) {
      expect(pod.securityContext).toMatchObject({ runAsNonRoot: true, seccompProfile: { type: "RuntimeDefault" } });
      expect(pod.automountServiceAccountToken).toBe(false);
    }
    const sizes = { cpu: expect.any(String), memory: expect.any(String) };
    for (const { image, securityContext, resources } of defaults.containers) {
      expect(image).toMatch(/^docker\.io\/library\/(rabbitmq|redis|mysql):\d+\.\d+\.\d+/);
      expect(securityContext).toMatchObject({ allowPrivilegeEscalation: false, capabilities: { drop: ["ALL"] } });
      expect(resources).toEqual({ requests: sizes, limits: sizes });
    }
  });

  test.each([
    ["rabbitmq", 3],
    ["redis", 3],
    ["redis-sentinel", 3],
    ["mysql", 1],
  ])("%s is probed, spread, budgeted and fenced, and keeps its volumes", (name, replicas) => {
    const { spec } = defaults.find("StatefulSet", name);
    const { selector, template } = spec;
    expect(spec).toMatchObject({ replicas, persistentVolumeClaimRetentionPolicy: { whenDeleted: "Retain" } });
    expect(template.metadata.labels).toMatchObject(selector.matchLabels);
    expect(template.spec.containers[0].readinessProbe).toBeDefined();
    expect(template.spec.affinity.podAntiAffinity.preferredDuringSchedulingIgnoredDuringExecution).toMatchObject([
      { podAffinityTerm: { labelSelector: selector, topologyKey: "kubernetes.io/hostname" } },
    ]);
    expect(defaults.find("PodDisruptionBudget", name).spec).toEqual({ maxUnavailable: 1, selector });
    expect(defaults.find("NetworkPolicy", name).spec.podSelector).toEqual(selector);
  });

  test("can leave its user to the platform", () => {
    for (const { securityContext } of defaults.pods)
      expect(securityContext).toMatchObject({ runAsUser: 999, fsGroup: 999 });
    for (const { securityContext } of rendered({ kubernetes: { assignedUser: true } }).pods) {
      expect(Object.keys(securityContext)).toEqual(["runAsNonRoot", "fsGroupChangePolicy", "seccompProfile"]);
    }
  });

  test("asks for IPv4, on which it listens", () => {
    expect(new Set(defaults.ofKind("Service").flatMap(({ spec }) => spec.ipFamilies))).toEqual(new Set(["IPv4"]));
  });

  test("follows the placement settings", () => {
    const tolerations = [{ key: "dedicated", value: "queues", effect: "NoSchedule" }];
    const { pods, containers, ofKind } = rendered({
      kubernetes: {
        storageClass: "fast",
        registry: "mirror.test:5000/hub",
        pullSecrets: ["mirror"],
        nodeSelector: { "example.test/ssd": true, spot: "no" },
        tolerations,
        spread: "require",
      },
    });
    const nodeSelector = { "example.test/ssd": "true", spot: "no" };
    for (const pod of pods)
      expect(pod).toMatchObject({ imagePullSecrets: [{ name: "mirror" }], nodeSelector, tolerations });
    for (const { image } of containers) expect(image).toMatch(/^mirror\.test:5000\/hub\/\w+:/);
    for (const { metadata, spec } of ofKind("StatefulSet")) {
      expect(metadata.namespace).toBe("queues");
      expect(spec.volumeClaimTemplates[0].spec.storageClassName).toBe("fast");
      expect(spec.template.spec.affinity.podAntiAffinity).toHaveProperty(
        "requiredDuringSchedulingIgnoredDuringExecution",
      );
    }
  });

  test("spells sizes as the API server does, so that a refresh finds no drift", () => {
    const { broker } = rendered({ rabbitmq: { cpu: 0.25, cpuLimit: "3000m", memory: "4096Mi" } });
    expect(broker.spec.containers[0].resources).toEqual({
      requests: { cpu: "250m", memory: "4Gi" },
      limits: { cpu: "3", memory: "4Gi" },
    });
  });
});

describe("network policies", () => {
  const admitted = ({ find }: typeof defaults, name: string, port: number) =>
    find("NetworkPolicy", name)
      .spec.ingress.filter(({ ports }: any) => !ports || ports[0].port === port)
      .flatMap(({ from }: any) => from.map((peer: any) => peer.namespaceSelector?.matchLabels ?? "peers"))
      .map((peer: any) => peer["kubernetes.io/metadata.name"] ?? peer);

  test("keep the management API and Erlang's ports among the brokers, and no Service leaves the cluster", () => {
    for (const port of [15672, 4369, 25672]) expect(admitted(defaults, "rabbitmq", port)).toEqual(["peers"]);
    for (const { spec } of defaults.ofKind("NetworkPolicy")) {
      for (const { from } of spec.ingress) expect(from).not.toEqual([]);
    }
    for (const { spec } of defaults.ofKind("Service")) expect(spec.type).toBeUndefined();
  });

  test("admit the apps' namespaces and those that are allowed", () => {
    const allow = { clients: ["tools"], management: ["ci"] };
    const stack = rendered({ kubernetes: { allow } }, { billing: { namespace: "money" } });
    const clients = ["queues", "tools", "money"];
    expect(admitted(stack, "rabbitmq", 5672)).toEqual(["peers", ...clients]);
    expect(admitted(stack, "rabbitmq", 15672)).toEqual(["peers", "ci"]);
    expect(admitted(stack, "redis", 6379)).toEqual(clients);
    expect(admitted(stack, "redis-sentinel", 26379)).toEqual(clients);
    expect(admitted(stack, "mysql", 3306)).toEqual(clients);
  });

  test("let Prometheus reach the port that the brokers' annotations name", () => {
    expect(defaults.broker.metadata.annotations).toMatchObject({
      "prometheus.io/scrape": "true",
      "prometheus.io/port": "15692",
      "prometheus.io/path": "/metrics/per-object",
    });
    expect(defaults.broker.spec.containers[0].ports).toContainEqual({ name: "prometheus", containerPort: 15692 });
    expect(defaults.files.enabled_plugins).toContain("rabbitmq_prometheus");
    expect(admitted(defaults, "rabbitmq", 15692)).toEqual(["peers", "monitoring"]);
  });
});

describe("RabbitMQ", () => {
  test("knows its peers, pauses a minority, and sizes itself after its pod", () => {
    const { files } = rendered({ rabbitmq: { memory: "5G", storage: "8G" } });
    expect(files["rabbitmq.conf"].split("\n")).toEqual(
      expect.arrayContaining([
        "cluster_formation.classic_config.nodes.3 = rabbit@oncemq-rabbitmq-2.oncemq-rabbitmq-nodes.queues.svc",
        "cluster_partition_handling = pause_minority",
        "total_memory_available_override_value = 4000000000",
        "disk_free_limit.absolute = 2000000000",
      ]),
    );
  });

  test("restarts for its own configuration, and not for another server's or a new app", () => {
    expect(rendered({ rabbitmq: { config: { heartbeat: 30 } } }).broker).not.toEqual(defaults.broker);
    expect(rendered({ redis: { memory: "1Gi" } }, { late: {} }).broker).toEqual(defaults.broker);
  });

  test("downloads the pinned community plugin by default, and starts on Mnesia for it", () => {
    const { broker, files } = defaults;
    expect(files.source).toMatch(/^https:.*\/0\.7\.3\/plugins-rmqv4\.2\.x.*\.zip\n[0-9a-f]{64}\n$/);
    expect(files.enabled_plugins).toContain("rabbitmq_message_deduplication");
    expect(broker.spec.initContainers[0].command[0]).toBe("escript");
    expect(broker.spec.initContainers[0].env).toEqual([{ name: "ERL_MAX_PORTS", value: "65536" }]);
    expect(broker.spec.containers[0].env).toContainEqual({ name: "RABBITMQ_FEATURE_FLAGS", value: "-khepri_db" });
  });

  test("compiles the bundled plugin instead when told to", () => {
    const { broker, files } = rendered({ rabbitmq: { plugin: "bundled" } });
    expect(files.source).toBeUndefined();
    expect(files.enabled_plugins).toContain("oncemq_dedup");
    expect(broker.spec.initContainers[0].command).toContain("/etc/rabbitmq/build");
    expect(Object.keys(files)).toEqual(expect.arrayContaining(readdirSync(packagePath("infra/plugins/bundled"))));
    // `kubectl apply` copies the ConfigMap into an annotation, whose limit is a quarter of a ConfigMap's own.
    expect(Buffer.byteLength(JSON.stringify(files))).toBeLessThan(256 * 1024);
  });

  test("installs nothing into an image that holds its plugin", () => {
    const { broker, files } = rendered({ rabbitmq: { image: "own.test/rabbitmq:4.2.5-dedup", pluginInImage: true } });
    expect(broker.spec.initContainers).toBeUndefined();
    expect(broker.spec.containers[0].image).toBe("own.test/rabbitmq:4.2.5-dedup");
    expect(files.enabled_plugins).toContain("rabbitmq_message_deduplication");
  });
});

describe("a bad setting is refused by name", () => {
  test.each<[Record<string, object>, string]>([
    [{ kubernetes: { namespace: undefined } }, "kubernetes.namespace:"],
    [{ kubernetes: { namespace: "My_Space" } }, "kubernetes.namespace: Must be 1 to 63"],
    [{ kubernetes: { storageclass: "fast" } }, 'Unrecognized key: "storageclass"'],
    [{ kubernetes: { storageClass: "Fast SSD" } }, "kubernetes.storageClass: Must be"],
    [{ kubernetes: { registry: "https://mirror.test" } }, 'registry: Must be like "mirror.example.com/library"'],
    [{ kubernetes: { pullSecrets: "mirror" } }, "kubernetes.pullSecrets:"],
    [{ kubernetes: { nodeSelector: { "a b": "c" } } }, "Must be a label's key"],
    [{ kubernetes: { tolerations: [{ key: "a", operator: "Exists", value: "b" }] } }, '"Exists" takes no value'],
    [{ kubernetes: { tolerations: [{ effect: "NoSchedule" }] } }, "tolerations[0]: Needs a key"],
    [{ kubernetes: { managementUrl: "https://me:secret@broker.test" } }, "Must not hold a user or password"],
    [{ rabbitmq: { memory: "512m" } }, 'rabbitmq.memory: Must be a size such as "512Mi"'],
    [{ mysql: { memory: "512Mi" } }, "mysql.memory: Must be at least 768Mi"],
    [{ redis: { storage: 10 } }, "redis.storage: Must be a size"],
    [{ redis: { cpu: 4 } }, "redis.cpu: Must not be more than cpuLimit"],
    [{ rabbitmq: { pluginInImage: true } }, "Needs `image`"],
    [{ rabbitmq: { image: "own.test/rabbitmq:latest" } }, "Set `version`"],
    [{ rabbitmq: { community: { path: "plugin.zip" } } }, "Pods cannot read this machine's files"],
    [{ rabbitmq: { config: { heartbeat: "1\nloopback_users = none" } } }, '"heartbeat" cannot hold'],
  ])("%j", (settings, message) => {
    expect(() => rendered(settings)).toThrow(message);
  });

  test("two apps that would share a Secret", () => {
    expect(() => rendered({}, { mail: {}, mail_: {} })).toThrow("would share the Secret oncemq-app-mail");
  });
});
