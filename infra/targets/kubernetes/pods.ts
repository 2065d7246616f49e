import { createHash } from "node:crypto";
import type { types } from "@pulumi/kubernetes";
import { type Group, type KubernetesObject, metadata, selector } from "./objects.ts";
import { canonicalCores, canonicalSize } from "./quantity.ts";
import type { Sizes } from "./settings.ts";

type Container = types.input.core.v1.Container;
type Volume = types.input.core.v1.Volume;

/** The server's user and group in all three official images. */
const USER = 999;

/** Where a pod finds its group's ConfigMap, and the Secret that it mounts. The scripts name them too. */
export const CONFIG_PATH = "/etc/oncemq/config";
export const SECRET_PATH = "/etc/oncemq/secret";

/** A container that passes Pod Security `restricted`, and can write only to its volumes and /tmp. */
export function container(
  sizes: Sizes,
  mounts: Record<string, string>,
  spec: Omit<Container, "ports"> & { ports?: Record<string, number> },
): Container {
  const memory = canonicalSize(sizes.memory);
  return {
    ...spec,
    ports: spec.ports && Object.entries(spec.ports).map(([name, containerPort]) => ({ name, containerPort })),
    resources: {
      requests: { cpu: canonicalCores(sizes.cpu), memory },
      limits: { cpu: canonicalCores(sizes.cpuLimit), memory },
    },
    securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: ["ALL"] } },
    volumeMounts: Object.entries({ "/tmp": "tmp", ...mounts }).map(([mountPath, name]) => ({ name, mountPath })),
    terminationMessagePolicy: "FallbackToLogsOnError",
  };
}

export function variables(values: Record<string, string>): types.input.core.v1.EnvVar[] {
  return Object.entries(values).map(([name, value]) => ({ name, value }));
}

export const POD_NAME = { name: "POD_NAME", valueFrom: { fieldRef: { fieldPath: "metadata.name" } } };

export const configVolume = (name: string, volume = "config"): Volume => ({ name: volume, configMap: { name } });
export const secretVolume = (secretName: string, volume = "secret"): Volume => ({
  name: volume,
  secret: { secretName, defaultMode: 0o440 },
});

/** As a pod's annotation, makes a change of `configuration` a rolling restart. It must hold no password. */
export function checksum(configuration: unknown): Record<string, string> {
  return { "oncemq/checksum": digest(configuration) };
}

function digest(value: unknown): string {
  return createHash("sha256").update(JSON.stringify(value)).digest("hex");
}

type Pod = Omit<types.input.core.v1.PodSpec, "volumes"> & { volumes: Volume[] };

function podTemplate(group: Group, annotations: Record<string, string>, pod: Pod): types.input.core.v1.PodTemplateSpec {
  const { pullSecrets, nodeSelector, tolerations, assignedUser } = group.placement;
  return {
    metadata: { labels: metadata(group).labels, annotations },
    spec: {
      automountServiceAccountToken: false,
      // A Service called "rabbitmq" or "mysql" would set variables that those servers read.
      enableServiceLinks: false,
      securityContext: {
        runAsNonRoot: true,
        ...(!assignedUser && { runAsUser: USER, runAsGroup: USER, fsGroup: USER }),
        fsGroupChangePolicy: "OnRootMismatch",
        seccompProfile: { type: "RuntimeDefault" },
      },
      ...(pullSecrets.length > 0 && { imagePullSecrets: pullSecrets.map((name) => ({ name })) }),
      ...(Object.keys(nodeSelector).length > 0 && { nodeSelector }),
      ...(tolerations.length > 0 && { tolerations }),
      ...pod,
      volumes: [{ name: "tmp", emptyDir: {} }, ...pod.volumes],
    },
  };
}

/** A Job that runs again whenever `revision` changes. */
export function job(group: Group, revision: string, pod: Pod): KubernetesObject {
  return {
    apiVersion: "batch/v1",
    kind: "Job",
    // Makes the next update run a Job that failed again.
    metadata: metadata(group, group.name, { "pulumi.com/replaceUnready": "true" }),
    spec: {
      backoffLimit: 3,
      template: podTemplate(group, { "oncemq/revision": revision }, { restartPolicy: "Never", ...pod }),
    },
  };
}

/** On a StatefulSet, a digest of its pod template: an update that changes it restarts the pods. */
export const TEMPLATE_ANNOTATION = "oncemq/template";

/** Each pod gets a volume called "data", which outlives the StatefulSet. */
export function statefulSet(
  group: Group,
  set: { replicas: number; storage: string; serviceName?: string; annotations: Record<string, string>; pod: Pod },
): KubernetesObject {
  const labelSelector = { matchLabels: selector(group) };
  const apart = { labelSelector, topologyKey: "kubernetes.io/hostname" };
  const template = podTemplate(group, set.annotations, {
    affinity: {
      podAntiAffinity:
        group.placement.spread === "require"
          ? { requiredDuringSchedulingIgnoredDuringExecution: [apart] }
          : { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, podAffinityTerm: apart }] },
    },
    topologySpreadConstraints: [
      {
        labelSelector,
        topologyKey: "topology.kubernetes.io/zone",
        maxSkew: 1,
        whenUnsatisfiable: "ScheduleAnyway",
      },
    ],
    ...set.pod,
  });
  return {
    apiVersion: "apps/v1",
    kind: "StatefulSet",
    metadata: metadata(group, group.name, { [TEMPLATE_ANNOTATION]: digest(template) }),
    spec: {
      replicas: set.replicas,
      serviceName: set.serviceName ?? group.name,
      selector: labelSelector,
      // After a full stop no pod can become ready without its peers. Updates go one pod at a time, but see one-at-a-time.ts.
      podManagementPolicy: "Parallel",
      persistentVolumeClaimRetentionPolicy: { whenDeleted: "Retain", whenScaled: "Retain" },
      volumeClaimTemplates: [
        {
          metadata: { name: "data" },
          spec: {
            accessModes: ["ReadWriteOnce"],
            storageClassName: group.placement.storageClass,
            resources: { requests: { storage: canonicalSize(set.storage) } },
          },
        },
      ],
      template,
    },
  };
}
