import type { types } from "@pulumi/kubernetes";
import { redisConf, sentinelConf } from "../../../config/redis.ts";
import { type Address, SENTINEL_NAME } from "../../../base/environment.ts";
import type { RedisIsolation, RedisPasswords } from "../../../base/target.ts";
import { compareVersions } from "../../../plugins/releases.ts";
import { imageOf, versionInTag } from "../images.ts";
import * as objects from "../objects.ts";
import { GRACE_SECONDS, waitForPeers } from "../one-at-a-time.ts";
import * as pods from "../pods.ts";
import { bytes } from "../quantity.ts";
import { passwordVariables, userParts } from "../redis-users/manifests.ts";
import type { Placement, RedisSettings } from "../settings.ts";

/** The number of Redis pods, and of Sentinels. The scripts' quorum of two depends on it. */
export const GROUP_SIZE = 3;
/** On the pods that refuse the shared passwords. */
export const RETIRED_ANNOTATION = "oncemq/shared-password-retired";
const REDIS_PORTS = { redis: 6379, sentinel: 26379 };
const SENTINEL_SIZES = { cpu: "20m", cpuLimit: "500m", memory: "64Mi", storage: "1Gi" };

type Role = keyof typeof REDIS_PORTS;
type Member = Address & { pod: string };

export interface RedisSecrets extends RedisPasswords {
  isolation?: RedisIsolation;
}

const setName = (name: string, role: Role): string => (role === "redis" ? name : `${name}-sentinel`);

/**
 * Each pod has a Service of its own. Behind a headless one its address would change, and for as long as DNS caches
 * the old one, Sentinel could take the pod that inherited it for the primary.
 */
export function redisMembers(name: string, role: Role, placement: Pick<Placement, "namespace">): Member[] {
  return objects
    .podNames(setName(name, role), GROUP_SIZE)
    .map((pod) => ({ pod, host: objects.hostName(pod, placement), port: REDIS_PORTS[role] }));
}

export function redisManifests(
  name: string,
  placement: Placement,
  settings: RedisSettings,
  secrets: RedisSecrets,
): objects.KubernetesObject[] {
  const groupOf = (role: Role): objects.Group => ({ name: setName(name, role), server: role, placement });
  const hosts = (role: Role): string[] => members[role].map(({ host }) => host);
  const scripts = objects.shippedFiles("infra", "targets", "kubernetes", "redis", "scripts");
  const image = imageOf("redis", settings, placement.registry);
  const msetex = compareVersions(versionInTag(image) ?? "0", "8.4") >= 0;
  const { isolation: access, ...own } = secrets;
  const isolation = access && { ...access, msetex };
  const credentials = objects.credentials(
    groupOf("redis"),
    { ...(isolation?.shared ?? own) },
    { storage: settings.storage },
  );
  const members = {
    redis: redisMembers(name, "redis", placement),
    sentinel: redisMembers(name, "sentinel", placement),
  };
  const sharedSecret = credentials.metadata.name;
  const users = isolation && userParts(groupOf("redis"), { image, members, sharedSecret }, own, isolation);
  // It has no apps' users, since a change to those needs no restart.
  const redacted = redactedRedis(isolation?.acceptShared);

  const sets = (["sentinel", "redis"] as const).flatMap((role) => {
    const group = groupOf(role);
    const sizes = role === "redis" ? settings : SENTINEL_SIZES;
    const ports = { [role]: REDIS_PORTS[role] };
    const files = (passwords: RedisSecrets): Record<string, string> =>
      Object.fromEntries(
        members[role].map((self) => [`${self.pod}.conf`, configuration(role, self, settings, passwords)]),
      );

    const peers = waitForPeers(group, members[role]);
    const server = pods.container(
      sizes,
      { [pods.CONFIG_PATH]: "config", [pods.SECRET_PATH]: "secret", "/data": "data", ...users?.mounts },
      {
        name: role,
        image,
        command: [...(users?.command(role, REDIS_PORTS[role]) ?? []), "bash", `${pods.CONFIG_PATH}/start-${role}.sh`],
        env: [
          pods.POD_NAME,
          ...pods.variables({
            SELF: objects.hostName("$(POD_NAME)", placement),
            GROUP: SENTINEL_NAME,
            REDIS_HOSTS: hosts("redis").join(" "),
            SENTINEL_HOSTS: hosts("sentinel").join(" "),
          }),
          ...(users?.variables ?? passwordVariables(sharedSecret)),
        ],
        ports,
        lifecycle: peers.lifecycle,
        ...PROBES[role],
      },
    );

    return [
      objects.secret(group, `${group.name}-config`, files({ ...own, isolation })),
      ...members[role].map(({ pod }) =>
        objects.service(group, pod, ports, {
          selector: { "statefulset.kubernetes.io/pod-name": pod },
          publishNotReadyAddresses: true,
        }),
      ),
      peers.service,
      objects.disruptionBudget(group),
      objects.networkPolicy(group, [], [{ port: REDIS_PORTS[role], namespaces: objects.clientNamespaces(placement) }]),
      pods.statefulSet(group, {
        replicas: GROUP_SIZE,
        storage: sizes.storage,
        annotations: {
          ...pods.checksum([{ ...scripts, ...users?.scripts }, files(redacted)]),
          ...(isolation?.acceptShared === false && { [RETIRED_ANNOTATION]: "true" }),
        },
        pod: {
          terminationGracePeriodSeconds: GRACE_SECONDS,
          containers: [server],
          volumes: [pods.configVolume(name), pods.secretVolume(`${group.name}-config`), ...(users?.volumes ?? [])],
        },
      }),
    ];
  });
  return [credentials, objects.configMap(groupOf("redis"), name, scripts), ...(users?.objects ?? []), ...sets];
}

export const REDACTED_REDIS: RedisSecrets = { password: objects.REDACTED, sentinelPassword: objects.REDACTED };

/** Placeholder secrets. With `acceptShared` set either way, they are those of a group whose apps have users. */
export function redactedRedis(acceptShared: boolean | undefined): RedisSecrets {
  if (acceptShared === undefined) return REDACTED_REDIS;
  return { ...REDACTED_REDIS, isolation: { users: [], shared: REDACTED_REDIS, acceptShared } };
}

const PROBES: Record<Role, Pick<types.input.core.v1.Container, "readinessProbe" | "livenessProbe">> = {
  // No liveness probe: a former primary that waits for the failover must not be restarted.
  redis: {
    readinessProbe: {
      exec: { command: ["bash", `${pods.CONFIG_PATH}/ready.sh`] },
      periodSeconds: 5,
      timeoutSeconds: 8,
    },
  },
  sentinel: {
    readinessProbe: { tcpSocket: { port: "sentinel" }, periodSeconds: 5 },
    livenessProbe: { tcpSocket: { port: "sentinel" }, initialDelaySeconds: 60, failureThreshold: 6 },
  },
};

function configuration(role: Role, self: Address, { memory }: RedisSettings, secrets: RedisSecrets): string {
  const listener = { bind: "0.0.0.0", self, ...secrets };
  if (role === "sentinel") {
    // start-sentinel.sh fills in the host.
    return sentinelConf({ ...listener, primary: { host: "PRIMARY", port: REDIS_PORTS.redis }, sentinels: GROUP_SIZE });
  }
  return [
    // The other half is for the fork that rewrites the append-only file, and for replication buffers.
    redisConf({ ...listener, maxMemoryBytes: Math.floor(bytes(memory) / 2) }),
    // A primary that is cut off from its replicas stops taking writes, as the Sentinels may have replaced it.
    "min-replicas-to-write 1\n",
    "min-replicas-max-lag 5\n",
  ].join("");
}
