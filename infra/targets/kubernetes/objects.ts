import { readdirSync, readFileSync } from "node:fs";
import type { types } from "@pulumi/kubernetes";
import { packagePath } from "../../base/package.ts";
import type { Placement } from "./settings.ts";

export interface Metadata {
  name: string;
  namespace?: string;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
}

interface Of<ApiVersion, Kind> {
  apiVersion: ApiVersion;
  kind: Kind;
  metadata: Metadata;
}

export type Secret = Of<"v1", "Secret"> & { stringData: Record<string, string> };
export type ConfigMap = Of<"v1", "ConfigMap"> & { data: Record<string, string> };

/** A Kubernetes object as plain data. */
export type KubernetesObject =
  | Secret
  | ConfigMap
  | (Of<"v1", "Service"> & { spec: types.input.core.v1.ServiceSpec })
  | (Of<"apps/v1", "StatefulSet"> & { spec: types.input.apps.v1.StatefulSetSpec })
  | (Of<"batch/v1", "Job"> & { spec: types.input.batch.v1.JobSpec })
  | (Of<"policy/v1", "PodDisruptionBudget"> & { spec: types.input.policy.v1.PodDisruptionBudgetSpec })
  | (Of<"networking.k8s.io/v1", "NetworkPolicy"> & { spec: types.input.networking.v1.NetworkPolicySpec });

/** The pods of one StatefulSet or Job, and their Services, Secrets and other objects. */
export interface Group {
  name: string;
  server: "rabbitmq" | "redis" | "sentinel" | "redis-users" | "mysql" | "mysql-apps";
  placement: Placement;
}

/** Stands in for a password wherever manifests are made without one. */
export const REDACTED = "<redacted>";

/** On a credentials Secret: the settings that its server was created with and cannot change, as JSON. */
export const FIXED_ANNOTATION = "oncemq/fixed";

/** A StatefulSet's selector cannot change, so neither can these. */
export function selector({ name, server }: Pick<Group, "name" | "server">): Record<string, string> {
  return { "app.kubernetes.io/name": server, "app.kubernetes.io/instance": name };
}

export function metadata(group: Group, name = group.name, annotations?: Record<string, string>): Metadata {
  const labels = { ...selector(group), "app.kubernetes.io/part-of": "oncemq" };
  return { name, namespace: group.placement.namespace, labels, ...(annotations && { annotations }) };
}

/** Resolves from every namespace, whatever the cluster's domain is. */
export function hostName(name: string, { namespace }: Pick<Placement, "namespace">): string {
  return `${name}.${namespace}.svc`;
}

export function podNames(name: string, count: number): string[] {
  return Array.from({ length: count }, (_, ordinal) => `${name}-${ordinal}`);
}

export function configMap(group: Group, name: string, data: Record<string, string>): ConfigMap {
  return { apiVersion: "v1", kind: "ConfigMap", metadata: metadata(group, name), data };
}

export function secret(group: Group, name: string, stringData: Record<string, string>): Secret {
  return { apiVersion: "v1", kind: "Secret", metadata: metadata(group, name), stringData };
}

/** The Secret that is written once. An update that differs from it, in a password or in `fixed`, is refused. */
export function credentials(group: Group, passwords: Record<string, string>, fixed: Record<string, unknown>): Secret {
  const { namespace, storageClass = null } = group.placement;
  const annotations = { [FIXED_ANNOTATION]: JSON.stringify({ namespace, storageClass, ...fixed }) };
  const name = `${group.name}-credentials`;
  return { ...secret(group, name, passwords), metadata: metadata(group, name, annotations) };
}

export function service(
  group: Group,
  name: string,
  ports: Record<string, number>,
  spec: types.input.core.v1.ServiceSpec = {},
): KubernetesObject {
  return {
    apiVersion: "v1",
    kind: "Service",
    // Pulumi would wait for the pods, which come after their Service.
    metadata: metadata(group, name, { "pulumi.com/skipAwait": "true" }),
    spec: {
      selector: selector(group),
      // The servers listen on IPv4. An IPv6-only cluster refuses this Service, and a dual-stack one gives it IPv4.
      ipFamilies: ["IPv4"],
      ports: Object.entries(ports).map(([name, port]) => ({ name, port })),
      ...spec,
    },
  };
}

export function disruptionBudget(group: Group): KubernetesObject {
  return {
    apiVersion: "policy/v1",
    kind: "PodDisruptionBudget",
    metadata: metadata(group),
    spec: { maxUnavailable: 1, selector: { matchLabels: selector(group) } },
  };
}

/** Admits `peers` to every port, and whole namespaces to single ports. */
export function networkPolicy(
  group: Group,
  peers: Group[],
  open: { port: number; namespaces: string[] }[],
): KubernetesObject {
  const rules = [
    { from: peers.map((peer) => ({ podSelector: { matchLabels: selector(peer) } })) },
    ...open.map(({ port, namespaces }) => ({
      ports: [{ protocol: "TCP", port }],
      from: [...new Set(namespaces)].map((name) => ({
        namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": name } },
      })),
    })),
  ];
  return {
    apiVersion: "networking.k8s.io/v1",
    kind: "NetworkPolicy",
    metadata: metadata(group),
    spec: {
      podSelector: { matchLabels: selector(group) },
      policyTypes: ["Ingress"],
      // A rule that names nobody admits everybody.
      ingress: rules.filter(({ from }) => from.length > 0),
    },
  };
}

export function clientNamespaces({ namespace, allow }: Placement): string[] {
  return [namespace, ...allow.clients];
}

/** The files of one of oncemq's folders, for a ConfigMap. */
export function shippedFiles(...folder: string[]): Record<string, string> {
  const names = readdirSync(packagePath(...folder)).sort();
  return Object.fromEntries(names.map((name) => [name, readFileSync(packagePath(...folder, name), "utf8")]));
}
