import { ADVANCED_CONFIG, enabledPlugins, rabbitmqConf } from "../../../config/rabbitmq.ts";
import type { Address, Login } from "../../../base/environment.ts";
import { imageOf } from "../images.ts";
import * as objects from "../objects.ts";
import { GRACE_SECONDS, waitForPeers } from "../one-at-a-time.ts";
import * as pods from "../pods.ts";
import { bytes } from "../quantity.ts";
import type { Placement, RabbitmqSettings } from "../settings.ts";
import {
  BROKER_ANNOTATION,
  DATA_PATH,
  ETC_PATH,
  pluginInstaller,
  pluginOf,
  PLUGINS_PATH,
  RABBITMQ_HOME,
  setupOf,
} from "./plugin.ts";

const RABBITMQ_PORTS = { amqp: 5672, management: 15672, prometheus: 15692 };
const PEER_PORTS = { epmd: 4369, distribution: 25672 };

export interface RabbitmqSecrets {
  administrator: Login;
  /** Lets the nodes, and anyone else who has it, run code on each other. */
  cookie: string;
}

export const REDACTED_RABBITMQ: RabbitmqSecrets = {
  administrator: { user: objects.REDACTED, password: objects.REDACTED },
  cookie: objects.REDACTED,
};

export function managementAddress(name: string, placement: Placement): Address {
  return { host: objects.hostName(name, placement), port: RABBITMQ_PORTS.management };
}

export function rabbitmqAddresses(name: string, placement: Placement, { nodes }: RabbitmqSettings): Address[] {
  return objects
    .podNames(name, nodes)
    .map((pod) => ({ host: objects.hostName(`${pod}.${name}-nodes`, placement), port: RABBITMQ_PORTS.amqp }));
}

export function rabbitmqManifests(
  name: string,
  placement: Placement,
  settings: RabbitmqSettings,
  { administrator, cookie }: RabbitmqSecrets,
): objects.KubernetesObject[] {
  const group: objects.Group = { name, server: "rabbitmq", placement };
  const { nodes, storage } = settings;
  const plugin = pluginOf(settings);
  const installer = settings.pluginInImage ? undefined : pluginInstaller(plugin);
  const files = {
    "rabbitmq.conf": configuration(name, placement, settings),
    "advanced.config": ADVANCED_CONFIG,
    enabled_plugins: enabledPlugins(plugin.application),
    ...installer?.files,
  };
  const users = [{ name: administrator.user, password: administrator.password, tags: ["administrator"] }];
  const credentials = objects.credentials(
    group,
    { cookie, "administrator.json": JSON.stringify({ users }) },
    { nodes, storage, plugin: plugin.kind, store: plugin.store },
  );

  const image = imageOf("rabbitmq", settings, placement.registry);
  const mounts = { [ETC_PATH]: "config", [DATA_PATH]: "data", [PLUGINS_PATH]: "plugins" };
  // Erlang refuses a cookie that its group can read, and a mounted Secret always has such a mode.
  const start = `install -m 600 ${pods.SECRET_PATH}/cookie ${DATA_PATH}/.erlang.cookie && exec rabbitmq-server`;
  // Also waits for the previously restarted node to rejoin its quorum queues. The timeout keeps a destroy going.
  const rejoined = "rabbitmq-upgrade await_online_quorum_plus_one -t 30 || true";
  const peers = waitForPeers(group, rabbitmqAddresses(name, placement, settings), rejoined);
  // Each plugin has its own ConfigMap, so that a pod which restarts before its turn in an upgrade still finds its files.
  const configName = plugin.kind === "community" ? name : `${name}-${plugin.kind}`;
  const broker = pods.container(
    settings,
    { ...mounts, [pods.SECRET_PATH]: "secret" },
    {
      name: "rabbitmq",
      image,
      command: ["sh", "-c", start],
      env: [
        pods.POD_NAME,
        ...pods.variables({
          HOME: DATA_PATH,
          RABBITMQ_NODENAME: `rabbit@${objects.hostName(`$(POD_NAME).${name}-nodes`, placement)}`,
          RABBITMQ_USE_LONGNAME: "true",
          RABBITMQ_LOG_BASE: "/tmp",
          RABBITMQ_PLUGINS_DIR: `${RABBITMQ_HOME}/plugins:${PLUGINS_PATH}`,
          // Schedulers that spin while idle, or are bound to cores, waste a container's share of the processor.
          RABBITMQ_SCHEDULER_BIND_TYPE: "u",
          RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: "+sbwt none +sbwtdcpu none +sbwtdio none",
          ...plugin.environment,
        }),
      ],
      ports: { ...RABBITMQ_PORTS, ...PEER_PORTS },
      // There is no liveness probe: a node that waits for its peers, or is paused in a minority, must not be killed.
      readinessProbe: { tcpSocket: { port: "amqp" }, periodSeconds: 5, timeoutSeconds: 5 },
      lifecycle: peers.lifecycle,
    },
  );

  return [
    credentials,
    objects.configMap(group, configName, files),
    objects.service(group, `${name}-nodes`, PEER_PORTS, { clusterIP: "None", publishNotReadyAddresses: true }),
    objects.service(group, name, RABBITMQ_PORTS),
    peers.service,
    objects.disruptionBudget(group),
    objects.networkPolicy(
      group,
      [group],
      [
        { port: RABBITMQ_PORTS.amqp, namespaces: objects.clientNamespaces(placement) },
        { port: RABBITMQ_PORTS.management, namespaces: placement.allow.management },
        { port: RABBITMQ_PORTS.prometheus, namespaces: placement.allow.metrics },
      ],
    ),
    pods.statefulSet(group, {
      replicas: nodes,
      storage,
      serviceName: `${name}-nodes`,
      annotations: {
        ...pods.checksum(files),
        [BROKER_ANNOTATION]: JSON.stringify(setupOf(settings)),
        "prometheus.io/scrape": "true",
        "prometheus.io/port": String(RABBITMQ_PORTS.prometheus),
        // The alerts need figures for each queue, which /metrics adds up.
        "prometheus.io/path": "/metrics/per-object",
      },
      pod: {
        terminationGracePeriodSeconds: GRACE_SECONDS,
        initContainers: installer && [
          pods.container(settings, mounts, {
            name: "plugin",
            image,
            command: installer.command,
            // Erlang sizes a table by the limit on open files, which can be a billion. RabbitMQ's own scripts cap it too.
            env: pods.variables({ ERL_MAX_PORTS: "65536" }),
          }),
        ],
        containers: [broker],
        volumes: [
          pods.configVolume(configName),
          pods.secretVolume(credentials.metadata.name),
          { name: "plugins", emptyDir: {} },
        ],
      },
    }),
  ];
}

function configuration(name: string, placement: Placement, settings: RabbitmqSettings): string {
  const memory = bytes(settings.memory);
  return rabbitmqConf({
    bind: "0.0.0.0",
    ports: RABBITMQ_PORTS,
    nodes: rabbitmqAddresses(name, placement, settings).map(({ host }) => `rabbit@${host}`),
    extra: {
      // A pod can stay pending for any length of time, and its peers must not form a separate cluster.
      "cluster_formation.discovery_retry_limit": "unlimited",
      // Read at every boot, unlike default_pass, so that a new stack is not locked out of volumes that were kept.
      load_definitions: `${pods.SECRET_PATH}/administrator.json`,
      // The default is a share of the host's memory. The rest of the limit is for memory that Erlang does not count.
      total_memory_available_override_value: Math.floor(memory * 0.8),
      // Quorum queues keep their write-ahead log in memory too, and its default is 512 MiB.
      "raft.wal_max_size_bytes": Math.min(Math.floor(memory / 16), 2 ** 29),
      // Room to write out everything that is in memory, unless that would be most of the volume.
      "disk_free_limit.absolute": Math.min(memory, Math.floor(bytes(settings.storage) / 4)),
      queue_leader_locator: "balanced",
      ...settings.config,
    },
  });
}
