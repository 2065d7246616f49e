import { delimiter, join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { loadKubeconfig } from "../../../../../infra/targets/kubernetes/kubeconfig.ts";
import { layoutOf, serverManifests } from "../../../../../infra/targets/kubernetes/layout.ts";
import {
  forcingAnnotations,
  refuseDegradedRestarts,
  refuseRetiredPassword,
} from "../../../../../infra/targets/kubernetes/restarts.ts";
import { defineTopology } from "../../../../../topology/index.ts";
import { folder } from "../../../policies/files.ts";

const { dir, write } = folder();
const kubeconfig = (name: string, server: string, current?: string) =>
  JSON.stringify({
    "current-context": current,
    contexts: [{ name, context: { cluster: name, user: "me" } }],
    users: [{ name: "me", user: { token: server } }],
    clusters: [{ name, cluster: { server, "insecure-skip-tls-verify": true } }],
  });

test("the files of KUBECONFIG are merged as kubectl merges them", () => {
  const files = [
    join(dir, "missing"),
    write("empty", ""),
    write("a", kubeconfig("other", "https://a.test")),
    write("b", kubeconfig("staging", "https://b.test", "staging")),
    write("c", kubeconfig("staging", "https://c.test", "other")),
  ];
  vi.stubEnv("KUBECONFIG", files.join(delimiter));
  onTestFinished(() => void vi.unstubAllEnvs());
  const config = loadKubeconfig({});
  expect([config.getCurrentCluster()?.server, config.getCurrentUser()?.token]).toEqual([
    "https://b.test",
    "https://a.test",
  ]);
});

const manifests = (rabbitmq: object) =>
  serverManifests(layoutOf({ kubernetes: { namespace: "queues" }, rabbitmq }, defineTopology({ vhost: "shop" })));
const resized = { memory: "4Gi" };

test.for<[string, object, object, boolean]>([
  ["refused while one of three pods is down", resized, { readyReplicas: 2 }, false],
  ["allowed when all are ready", resized, { readyReplicas: 3 }, true],
  ["allowed when it restarts nothing", {}, { readyReplicas: 2 }, true],
  ["allowed when the majority is lost already", resized, { readyReplicas: 1 }, true],
  ["allowed when it corrects a stuck rollout", resized, { readyReplicas: 2, updateRevision: "next" }, true],
])("an update is %s", ([, settings, status, allowed]) => {
  const brokers = manifests({}).find(({ kind }) => kind === "StatefulSet");
  const check = () =>
    refuseDegradedRestarts(manifests(settings), { sets: [{ ...brokers, status }] as never, pods: [] });
  if (allowed) expect(check).not.toThrow();
  else expect(check).toThrow(/oncemq-rabbitmq, of which only 2 of 3 are ready.*restartWhileDegraded/);
});

test("the shared Redis password comes back only through mixed", () => {
  const layout = layoutOf({ kubernetes: { namespace: "queues" } }, defineTopology({ vhost: "shop" }));
  const toSharedFrom = (access: "mixed" | "per-app") => () => {
    const pods = serverManifests(layout, access).flatMap((each) =>
      each.kind === "StatefulSet" ? each.spec.template : [],
    );
    refuseRetiredPassword({ sets: [], pods: pods as never });
  };
  expect(toSharedFrom("per-app")).toThrow("Set it to mixed");
  expect(toSharedFrom("mixed")).not.toThrow();
});

test("settings that are put back after an interrupted rollout still change the StatefulSet, once", () => {
  const setOf = (settings: object) => manifests(settings).find(({ kind }) => kind === "StatefulSet")!.metadata;
  const [recorded, interrupted] = [setOf({}), setOf(resized)];
  const against = (live: object) => forcingAnnotations(recorded, { sets: [{ metadata: live }], pods: [] });
  expect(against({ ...recorded, generation: 1 })).toEqual(recorded.annotations);
  const annotations = against({ ...interrupted, generation: 2 });
  expect(annotations).not.toEqual(recorded.annotations);
  expect(against({ ...recorded, annotations, generation: 3 })).toEqual(annotations);
});
