import { once } from "node:events";
import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { createCgroups, removeCgroup } from "./cgroups.ts";
import { clusterFiles, VOLUMES } from "./files.ts";
import { buildImages, REGISTRY } from "./images.ts";
import { installTools } from "./install.ts";

/** Where a pod reaches a server that a test runs. */
const HOST_ADDRESS = "10.244.0.1";

/** Starts a real single-node Kubernetes that has no link to any network, and leaves nothing behind when it stops. */
export async function startCluster() {
  if (process.getuid?.() !== 0) {
    throw new Error("The throw-away cluster needs root. Set ONCEMQ_TEST_KUBECONFIG to test on another cluster.");
  }
  const tools = await installTools();
  const images = await buildImages();

  const cgroups = await createCgroups(`oncemq-${process.pid}`);
  const state = await mkdtemp(join(tmpdir(), "oncemq-cluster-"));
  for (const [name, content] of Object.entries(clusterFiles(tools, state, images))) {
    await writeFile(join(state, name), typeof content === "string" ? content : JSON.stringify(content));
  }
  for (const name of VOLUMES) await mkdir(join(state, "volumes", name), { recursive: true });

  // The cgroup namespace is rooted where the process is when it unshares, so it waits to be moved first.
  const unshare = [
    "unshare",
    "--net",
    "--mount",
    "--uts",
    "--ipc",
    "--cgroup",
    "--pid",
    "--mount-proc",
    "--kill-child",
  ];
  const script = fileURLToPath(new URL("node.sh", import.meta.url));
  const node = execa({ stderr: "inherit", reject: false, detached: true })`
    sh -c ${'read -r moved && exec "$@"'} sh ${unshare}
    bash ${script} ${tools} ${state} ${cgroups.map(({ controllers }) => controllers)}`;

  async function stop() {
    node.stdin.end();
    await node;
    for (const { path } of cgroups) await removeCgroup(path);
    await rm(state, { recursive: true });
  }

  try {
    for (const { path } of cgroups) await writeFile(join(path, "cgroup.procs"), String(node.pid));
    node.stdin.write("\n");
    const ready = await Promise.race([once(node.stdout, "data").then(() => true), node.then(() => false)]);
    if (!ready) throw new Error("The throw-away cluster did not start.");
  } catch (error) {
    await stop();
    throw error;
  }

  return {
    /** Goes before a command that has to reach the cluster. What it leaves running, such as a port-forward, ends with it. */
    enter: ["nsenter", `--net=/proc/${node.pid}/ns/net`, "unshare", "--pid", "--mount-proc", "--kill-child"],
    env: {
      PATH: `${join(tools, "conda/bin")}:${process.env.PATH}`,
      ONCEMQ_TEST_KUBECONFIG: join(state, "kubeconfig"),
      ONCEMQ_TEST_REGISTRY: REGISTRY,
      ONCEMQ_TEST_HOST_ADDRESS: HOST_ADDRESS,
    },
    stop,
  };
}
