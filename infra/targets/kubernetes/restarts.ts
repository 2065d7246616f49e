import type { V1StatefulSet } from "@kubernetes/client-node";
import type { KubernetesObject, Metadata } from "./objects.ts";
import { TEMPLATE_ANNOTATION } from "./pods.ts";
import { RETIRED_ANNOTATION } from "./redis/manifests.ts";
import type { Workloads } from "./workloads.ts";

const REPLACES_ANNOTATION = "oncemq/replaces-generation";

const sameTemplate = (live: Pick<Metadata, "annotations"> | undefined, wanted: Metadata): boolean =>
  live?.annotations?.[TEMPLATE_ANNOTATION] === wanted.annotations?.[TEMPLATE_ANNOTATION];

/**
 * Pulumi does not record an interrupted rollout, so it would see no change when the settings are then put back. These
 * annotations differ from the recorded ones whenever the cluster has another pod template, and otherwise stay.
 */
export function forcingAnnotations(wanted: Metadata, { sets }: Workloads): Metadata["annotations"] {
  const { name, annotations } = wanted;
  const live = sets.find(({ metadata }) => metadata?.name === name)?.metadata;
  const generation = sameTemplate(live, wanted)
    ? live?.annotations?.[REPLACES_ANNOTATION]
    : live?.generation?.toString();
  return generation ? { ...annotations, [REPLACES_ANNOTATION]: generation } : annotations;
}

/** Throws if applying these objects would restart a group that is already short of a pod. */
export function refuseDegradedRestarts(objects: KubernetesObject[], { sets }: Workloads): void {
  for (const { kind, metadata } of objects) {
    const live = kind === "StatefulSet" && sets.find((each) => each.metadata?.name === metadata.name);
    if (!live || sameTemplate(live.metadata, metadata) || !losesMajority(live)) continue;
    throw new Error(
      `This update restarts the pods of ${metadata.name}, of which only ${live.status?.readyReplicas} of ${live.spec?.replicas} are ready. ` +
        "Stopping another would leave no majority. Wait for the missing pod, or repair it. If this update is the " +
        "repair, set restartWhileDegraded: true in oncemq:kubernetes for one run, and delete that pod during the run.",
    );
  }
}

function losesMajority({ spec, status }: V1StatefulSet): boolean {
  const [replicas, ready] = [spec?.replicas ?? 0, status?.readyReplicas ?? 0];
  // A rollout that is stuck waits for the pod that it replaced last, so its correction stops no other.
  const isStuck = status?.currentRevision !== status?.updateRevision;
  return !isStuck && ready < replicas && ready > replicas / 2 && ready - 1 <= replicas / 2;
}

/** For an update to `redisAccess: shared`. A restarted pod would have only a password that its peers refuse. */
export function refuseRetiredPassword({ pods }: Workloads): void {
  if (!pods.some(({ metadata }) => metadata?.annotations?.[RETIRED_ANNOTATION])) return;
  throw new Error(
    "oncemq:redisAccess cannot go from per-app straight to shared, as the restarted Redis pods could not log in to " +
      'the others. Set it to mixed and run "up", and then to shared.',
  );
}
