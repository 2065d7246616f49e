import { existsSync } from "node:fs";
import { mkdir, readdir, readFile, rmdir, writeFile } from "node:fs/promises";
import { join } from "node:path";

/** Makes a child of this process's own cgroup in each v1 hierarchy, so that its limits still bind the cluster. */
export async function createCgroups(name: string) {
  const hierarchies = (await readFile("/proc/self/cgroup", "utf8"))
    .trim()
    .split("\n")
    .map((line) => line.split(":") as [string, string, string])
    .filter(([, controllers]) => controllers !== "")
    .map(([, controllers, own]) => {
      const parent = join("/sys/fs/cgroup", controllers.replace("name=", ""), own);
      return { controllers, parent, path: join(parent, name) };
    })
    .filter(({ parent }) => existsSync(parent));
  if (!hierarchies.some(({ controllers }) => controllers === "memory")) {
    throw new Error("The throw-away cluster needs cgroup v1. Set ONCEMQ_TEST_KUBECONFIG to test on another cluster.");
  }
  for (const { controllers, parent, path } of hierarchies) {
    await mkdir(path);
    // A new cpuset has no processors and no memory, and refuses every process.
    for (const file of controllers === "cpuset" ? ["cpuset.cpus", "cpuset.mems"] : []) {
      await writeFile(join(path, file), await readFile(join(parent, file)));
    }
    // A cgroup competes as one process, so beside a few busy ones the whole cluster would miss its probes.
    if (controllers.split(",").includes("cpu")) await writeFile(join(path, "cpu.shares"), String(4 * 1024));
  }
  return hierarchies;
}

export async function removeCgroup(path: string) {
  for (const entry of await readdir(path, { withFileTypes: true })) {
    if (entry.isDirectory()) await removeCgroup(join(path, entry.name));
  }
  await rmdir(path);
}
