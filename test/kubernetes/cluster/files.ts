import { generateKeyPairSync, randomUUID } from "node:crypto";
import { join } from "node:path";
import { REGISTRY } from "./images.ts";

/** Enough for every claim that the suites make, including those that replace a lost volume. */
export const VOLUMES = Array.from({ length: 48 }, (_, index) => `volume-${index}`);

/** The configuration that node.sh reads, by file name. */
export function clusterFiles(tools: string, state: string, images: string[]): Record<string, string | object> {
  const token = randomUUID();
  return {
    "images.txt": images.map((archive) => `${archive}\n`).join(""),
    "tokens.csv": `${token},admin,admin,system:masters\n`,
    "accounts.key": generateKeyPairSync("rsa", { modulusLength: 2048 })
      .privateKey.export({ type: "pkcs1", format: "pem" })
      .toString(),
    kubeconfig: {
      apiVersion: "v1",
      kind: "Config",
      "current-context": "test",
      contexts: [{ name: "test", context: { cluster: "test", user: "admin" } }],
      users: [{ name: "admin", user: { token } }],
      clusters: [
        {
          name: "test",
          cluster: {
            server: "https://10.244.0.1:6443",
            "certificate-authority": join(state, "certificates/apiserver.crt"),
          },
        },
      ],
    },
    "kubelet.json": {
      apiVersion: "kubelet.config.k8s.io/v1beta1",
      kind: "KubeletConfiguration",
      containerRuntimeEndpoint: "unix:///run/containerd/containerd.sock",
      authentication: { anonymous: { enabled: true }, webhook: { enabled: false } },
      authorization: { mode: "AlwaysAllow" },
      clusterDNS: ["10.244.0.1"],
      clusterDomain: "cluster.local",
      resolvConf: "",
      cgroupDriver: "cgroupfs",
      failCgroupV1: false,
      failSwapOn: false,
      // The rest keeps the kubelet from changing, or being upset by, the machine around it.
      protectKernelDefaults: true,
      oomScoreAdj: 0,
      maxOpenFiles: 1024,
      volumePluginDir: "/var/lib/volume-plugins",
      imageGCHighThresholdPercent: 100,
      evictionHard: { "nodefs.available": "100Mi" },
    },
    // The "opt" plugin would create /opt/containerd.
    "containerd.toml": `
      version = 2
      disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
      [plugins."io.containerd.grpc.v1.cri"]
      sandbox_image = "${REGISTRY}/pause:1"
      restrict_oom_score_adj = true
      disable_apparmor = true
      disable_hugetlb_controller = true
      [plugins."io.containerd.grpc.v1.cri".cni]
      bin_dir = ${JSON.stringify(join(tools, "debian/usr/lib/cni"))}
      conf_dir = ${JSON.stringify(state)}
    `,
    "10-pods.conflist": {
      cniVersion: "0.4.0",
      name: "pods",
      plugins: [
        {
          type: "bridge",
          bridge: "pods",
          hairpinMode: true,
          ipam: { type: "host-local", subnet: "10.244.0.0/24", routes: [{ dst: "0.0.0.0/0", gw: "10.244.0.1" }] },
        },
      ],
    },
    Corefile: `.:53 {
      bind 10.244.0.1
      kubernetes cluster.local in-addr.arpa {
        kubeconfig ${JSON.stringify(join(state, "kubeconfig"))} test
      }
    }\n`,
    "volumes.json": { apiVersion: "v1", kind: "List", items: [storageClass, ...VOLUMES.map((v) => volume(state, v))] },
  };
}

const storageClass = {
  apiVersion: "storage.k8s.io/v1",
  kind: "StorageClass",
  metadata: { name: "local", annotations: { "storageclass.kubernetes.io/is-default-class": "true" } },
  provisioner: "kubernetes.io/no-provisioner",
};

const volume = (state: string, name: string) => ({
  apiVersion: "v1",
  kind: "PersistentVolume",
  metadata: { name },
  spec: {
    capacity: { storage: "100Gi" },
    accessModes: ["ReadWriteOnce"],
    storageClassName: "local",
    local: { path: join(state, "volumes", name) },
    nodeAffinity: {
      required: { nodeSelectorTerms: [{ matchExpressions: [{ key: "kubernetes.io/hostname", operator: "Exists" }] }] },
    },
  },
});
