import { AppsV1Api, type V1StatefulSet } from "@kubernetes/client-node";
import type { ClusterChoice } from "./forward/plan.ts";
import { loadKubeconfig } from "./kubeconfig.ts";
import type { KubernetesObject } from "./objects.ts";
import { TEMPLATE_ANNOTATION } from "./pods.ts";

/**
 * Throws if applying these objects would restart a group that is already short of a pod. Under the `Parallel` policy
 * the controller starts at the last pod, whatever state the others are in, which can leave one of three.
 */
export async function refuseUnsafeRestarts(
  objects: KubernetesObject[],
  namespace: string,
  choice: ClusterChoice,
): Promise<void> {
  const { items } = await loadKubeconfig(choice)
    .makeApiClient(AppsV1Api)
    .listNamespacedStatefulSet({ namespace })
    .catch((cause: Error) => {
      const reason = cause.message.split("\n")[0];
      throw new Error(
        `Cannot list the StatefulSets of namespace ${namespace}, to see whether a restart is safe (${reason}). restartWhileDegraded: true in oncemq:kubernetes skips that.`,
        { cause },
      );
    });
  for (const { kind, metadata } of objects) {
    const live = kind === "StatefulSet" && items.find((each) => each.metadata?.name === metadata.name);
    if (!live || live.metadata?.annotations?.[TEMPLATE_ANNOTATION] === metadata.annotations?.[TEMPLATE_ANNOTATION])
      continue;
    if (!losesMajority(live)) continue;
    throw new Error(
      `This update restarts the pods of ${metadata.name}, of which only ${live.status?.readyReplicas} of ${live.spec?.replicas} are ready. ` +
        "Kubernetes would stop another, and leave no majority. Wait for the missing pod, or repair it. " +
        "If this update is the repair, set restartWhileDegraded: true in oncemq:kubernetes for one run.",
    );
  }
}

function losesMajority({ spec, status }: V1StatefulSet): boolean {
  const [replicas, ready] = [spec?.replicas ?? 0, status?.readyReplicas ?? 0];
  // A rollout that is stuck waits for the pod that it replaced last, so its correction stops no other.
  const isStuck = status?.currentRevision !== status?.updateRevision;
  return !isStuck && ready < replicas && ready > replicas / 2 && ready - 1 <= replicas / 2;
}
