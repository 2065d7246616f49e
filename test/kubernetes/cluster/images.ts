import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { copyFile, mkdir, rm, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { execa } from "execa";
import { fingerprint } from "../../../infra/plugins/cache.ts";
import { IMAGES } from "../../../infra/targets/kubernetes/images.ts";
import { cached, conda, debian } from "./install.ts";

/** Nothing answers to this name: the images are loaded straight into the node. */
export const REGISTRY = "images.test";
export const NODE_IMAGE = "node:20-bookworm-slim";
export const RABBITMQ_43_IMAGE = "rabbitmq:4.3.5-management";

/** Only what all three official images have. In particular there is no curl, wget, unzip, awk or ps. */
const BASE = [
  ...["libc6", "libc-bin", "libgcc-s1", "libstdc++6", "bash", "dash", "coreutils", "sed", "grep"],
  ...["libtinfo6", "libselinux1", "libpcre2-8-0", "libacl1", "libattr1", "libgmp10"],
];

interface Recipe {
  tag: string;
  packages?: string[];
  /** Runs in the image's root, to make it differ from the official image as little as it can. */
  script?: string;
  env?: string[];
  node?: string;
  /** A folder that has another RabbitMQ in its plugins/. */
  rabbitmqHome?: string;
}

const RABBITMQ: Recipe = {
  tag: IMAGES.rabbitmq,
  // conda-forge has no later patch release, so the stand-in is older than its tag.
  packages: ["rabbitmq-server=4.2.5", "erlang=27"],
  script: `
      mv opt/conda/lib/rabbitmq opt/rabbitmq
      rm -f opt/conda/bin/rabbitmq*
      sed -i 's/^SYS_PREFIX=.*/SYS_PREFIX=/' opt/rabbitmq/sbin/rabbitmq-defaults
      find opt/conda/lib/erlang -type d \\( -name include -o -name src -o -name examples \\) -prune -exec rm -r {} +
      mkdir -p etc/ssl/certs && cp opt/conda/ssl/cacert.pem etc/ssl/certs/ca-certificates.crt`,
  env: ["HOME=/var/lib/rabbitmq", "LANG=C.UTF-8", "RUNNING_UNDER_SYSTEMD=true"],
};

const { ONCEMQ_RABBITMQ_43 } = process.env;

const RECIPES: Recipe[] = [
  { tag: "pause:1" },
  { tag: NODE_IMAGE, node: process.version },
  { tag: IMAGES.redis, packages: ["redis-server=8.8"] },
  { tag: IMAGES.mysql, packages: ["mysql-server=8.4", "mysql-client=8.4"] },
  RABBITMQ,
  ...(ONCEMQ_RABBITMQ_43 ? [{ ...RABBITMQ, tag: RABBITMQ_43_IMAGE, rabbitmqHome: ONCEMQ_RABBITMQ_43 }] : []),
];

const REPLACE_RABBITMQ = 'rm -r opt/rabbitmq/plugins && cp -RL "$0/plugins" opt/rabbitmq/';

/** Builds stand-ins for the official images, and returns their archives. */
export async function buildImages() {
  const base = await cached("base", BASE, async (folder) => {
    const root = join(folder, "root");
    await debian(root, BASE);
    await mkdir(join(root, "tmp"), { recursive: true });
    await writeFile(join(root, "etc/passwd"), "root:x:0:0::/root:/bin/sh\nserver:x:999:999::/nonexistent:/bin/sh\n");
    await writeFile(join(root, "etc/group"), "root:x:0:\nserver:x:999:\n");
    await writeFile(join(root, "etc/nsswitch.conf"), "passwd: files\ngroup: files\nhosts: files dns\n");
    await symlink("/bin/bash", join(root, "usr/bin/bash"));
    await pack(root, join(folder, "base.tar"));
  });
  const archives = [];
  for (const recipe of RECIPES) {
    const name = `image-${recipe.tag.split(":")[0]}`;
    const inputs = [base, recipe, ...(recipe.rabbitmqHome ? [await fingerprint(recipe.rabbitmqHome)] : [])];
    archives.push(join(await cached(name, inputs, (folder) => build(folder, base, recipe)), "image.tar"));
  }
  return archives;
}

async function build(
  folder: string,
  base: string,
  { tag, packages, script = "", env = [], node, rabbitmqHome }: Recipe,
) {
  const root = join(folder, "root");
  await mkdir(join(root, "usr/local/bin"), { recursive: true });
  if (node) await copyFile(process.execPath, join(root, "usr/local/bin/node"));
  if (packages) await conda(join(root, "opt/conda"), "/opt/conda", packages);
  await execa({ cwd: root })`sh -ec ${`rm -rf opt/conda/include opt/conda/man opt/conda/conda-meta\n${script}`}`;
  if (rabbitmqHome) await execa({ cwd: root })`sh -ec ${REPLACE_RABBITMQ} ${rabbitmqHome}`;
  await pack(root, join(folder, "own.tar"));
  await copyFile(join(base, "base.tar"), join(folder, "base.tar"));

  const layers = ["base.tar", "own.tar"];
  const config = {
    architecture: process.arch === "x64" ? "amd64" : process.arch,
    os: "linux",
    config: {
      Env: ["PATH=/opt/rabbitmq/sbin:/opt/conda/bin:/usr/local/bin:/usr/bin:/bin", ...env],
      Cmd: ["sleep", "infinity"],
    },
    rootfs: { type: "layers", diff_ids: await Promise.all(layers.map((layer) => digest(join(folder, layer)))) },
  };
  const manifest = [{ Config: "config.json", RepoTags: [`${REGISTRY}/${tag}`], Layers: layers }];
  await writeFile(join(folder, "config.json"), JSON.stringify(config));
  await writeFile(join(folder, "manifest.json"), JSON.stringify(manifest));
  await execa({ cwd: folder })`tar --create --remove-files --file image.tar manifest.json config.json ${layers}`;
}

async function pack(root: string, archive: string) {
  await execa`tar --create --numeric-owner --file ${archive} --directory ${root} .`;
  await rm(root, { recursive: true });
}

async function digest(file: string) {
  const hash = createHash("sha256");
  await pipeline(createReadStream(file), hash);
  return `sha256:${hash.digest("hex")}`;
}
