import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { delimiter, join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { loadKubeconfig } from "../../../../../infra/targets/kubernetes/kubeconfig.ts";
import { layoutOf, serverManifests } from "../../../../../infra/targets/kubernetes/layout.ts";
import { refuseUnsafeRestarts } from "../../../../../infra/targets/kubernetes/restarts.ts";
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
])("an update is %s", async ([, settings, status, allowed]) => {
  const brokers = manifests({}).find(({ kind }) => kind === "StatefulSet");
  const server = createServer((request, response) => {
    const items = request.url === "/apis/apps/v1/namespaces/queues/statefulsets" ? [{ ...brokers, status }] : [];
    response.setHeader("content-type", "application/json").end(JSON.stringify({ items }));
  }).listen(0, "127.0.0.1");
  onTestFinished(() => void server.close());
  await once(server, "listening");
  const choice = {
    kubeconfig: kubeconfig("test", `http://127.0.0.1:${(server.address() as AddressInfo).port}`, "test"),
  };
  const checking = refuseUnsafeRestarts(manifests(settings), "queues", choice);
  if (allowed) await expect(checking).resolves.toBeUndefined();
  else await expect(checking).rejects.toThrow(/oncemq-rabbitmq, of which only 2 of 3 are ready.*restartWhileDegraded/);
});
