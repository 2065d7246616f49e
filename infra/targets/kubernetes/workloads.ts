import { AppsV1Api, CoreV1Api, type V1Pod, type V1StatefulSet } from "@kubernetes/client-node";
import type { ClusterChoice } from "./forward/plan.ts";
import { loadKubeconfig } from "./kubeconfig.ts";

/** A stack's StatefulSets and pods, as the cluster has them now. */
export interface Workloads {
  sets: V1StatefulSet[];
  pods: V1Pod[];
}

export async function readWorkloads(namespace: string, choice: ClusterChoice): Promise<Workloads> {
  const config = loadKubeconfig(choice);
  const query = { namespace, labelSelector: "app.kubernetes.io/part-of=oncemq" };
  const [sets, pods] = await Promise.all([
    config.makeApiClient(AppsV1Api).listNamespacedStatefulSet(query),
    config.makeApiClient(CoreV1Api).listNamespacedPod(query),
  ]).catch((cause: Error) => {
    const reason = cause.message.split("\n")[0];
    throw new Error(`Cannot list the StatefulSets and pods of namespace ${namespace}: ${reason}`, { cause });
  });
  return { sets: sets.items, pods: pods.items };
}
