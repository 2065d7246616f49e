import { createHash } from "node:crypto";
import type { Address } from "../../../base/environment.ts";
import type { Forward } from "../../../base/target.ts";

export const LOOPBACK = "127.0.0.1";

/** Which cluster, as in the Kubernetes provider's settings of the same names. */
export interface ClusterChoice {
  /** A path or the file's text. The default is `KUBECONFIG`, then ~/.kube/config. */
  kubeconfig?: string;
  context?: string;
  cluster?: string;
}

export function clusterChoice(setting: (key: keyof ClusterChoice) => string | undefined): ClusterChoice {
  return { kubeconfig: setting("kubeconfig"), context: setting("context"), cluster: setting("cluster") };
}

/** What a process sends to the forwarder, which from then on uses that process's credentials. */
export interface Request extends ClusterChoice {
  forward: Forward;
  cwd: string;
  env: NodeJS.ProcessEnv;
}

/** "outdated": it forwards other ports to the same namespace, and is about to exit. */
export type Reply = { pid: number } & ({ state: "open" | "outdated" } | { state: "failed"; reason: string });

/**
 * The state remembers the management endpoint, so the port cannot be a free one picked at each run. Two stacks seldom
 * get the same block, and all blocks lie below the ports that the local target picks and that systems hand out.
 */
export function defaultForwardPort(project: string, stack: string): number {
  return 10_400 + (createHash("sha256").update(`${project}/${stack}`).digest().readUInt16BE() % 180) * 20;
}

/** A copy of `data` in which the addresses inside the cluster, as objects or within text, are the forwarded ones. */
export function throughForward<T>(data: T, { routes }: Forward): T {
  const text = routes.reduce(
    (json, { port, to }) => json.replaceAll(`${to.host}:${to.port}`, `${LOOPBACK}:${port}`),
    JSON.stringify(data),
  );
  return JSON.parse(text, (key, value: Partial<Address> | null) => {
    const route = key !== "to" && routes.find(({ to }) => to.host === value?.host && to.port === value.port);
    return route ? { host: LOOPBACK, port: route.port } : value;
  }) as T;
}
