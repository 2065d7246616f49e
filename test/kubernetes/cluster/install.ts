import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, readdir, rename, rm } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";

const CACHE = join(homedir(), ".cache", "oncemq", "kubernetes");

/** The folder that `build` fills, built once for each `recipe`. An interrupted build is never taken for a whole one. */
export async function cached(name: string, recipe: unknown, build: (folder: string, final: string) => Promise<void>) {
  const final = join(
    CACHE,
    `${name}-${createHash("sha256").update(JSON.stringify(recipe)).digest("hex").slice(0, 12)}`,
  );
  if (existsSync(final)) return final;
  console.log(`Installing ${name} in ${CACHE}`);
  await mkdir(CACHE, { recursive: true });
  const folder = await mkdtemp(`${final}.`);
  try {
    await build(folder, final);
    await rename(folder, final);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
  return final;
}

/** Creates a conda environment in `folder` that works once it is at `finalPath`. */
export async function conda(folder: string, finalPath: string, packages: string[]) {
  await execa`micromamba create --quiet --yes --override-channels --channel conda-forge
    --prefix ${folder} --relocate-prefix ${finalPath} ${packages}`;
}

let packageLists: Promise<unknown> | undefined;

/** Unpacks Debian packages without their dependencies or scripts, so that the machine gains no service. */
export async function debian(root: string, packages: string[]) {
  const lists = join(CACHE, "apt", "lists");
  await mkdir(join(lists, "partial"), { recursive: true });
  const options = [`-oDir::State::Lists=${lists}`, `-oDir::Cache=${join(CACHE, "apt")}`, "-oAPT::Sandbox::User=root"];
  await (packageLists ??= execa`apt-get ${options} update`);
  const downloads = await mkdtemp(join(CACHE, "apt", "download-"));
  try {
    await execa({ cwd: downloads })`apt-get ${options} download ${packages}`;
    for (const file of await readdir(downloads)) await execa`dpkg -x ${join(downloads, file)} ${root}`;
  } finally {
    await rm(downloads, { recursive: true });
  }
}

const KUBERNETES = ["kubernetes-server=1.34", "kubernetes-client=1.34", "coredns"];
const RUNTIME = [
  ...["etcd-server", "containerd", "runc", "libseccomp2", "containernetworking-plugins", "busybox-static"],
  ...["iptables", "libip4tc2", "libip6tc2", "libxtables12", "libmnl0", "libnftnl11"],
];

/** The programs of a Kubernetes node: conda's under conda/, and Debian's under debian/. */
export const installTools = () =>
  cached("tools", [KUBERNETES, RUNTIME], async (folder, final) => {
    await conda(join(folder, "conda"), join(final, "conda"), KUBERNETES);
    await debian(join(folder, "debian"), RUNTIME);
  });
