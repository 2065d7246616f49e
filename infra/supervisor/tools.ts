import { hash } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { execa } from "execa";
import { packagePath } from "../base/package.ts";
import { withFileLock } from "./file-lock.ts";
import { withLock } from "./lock.ts";

const ENVIRONMENT = packagePath("environment.yml");

/** The RabbitMQ version that environment.yml pins. */
export const BROKER_VERSION = "4.2.5";

/** Where the programs of environment.yml are installed. */
export interface Tools {
  bin: string;
  rabbitmqHome: string;
}

/** The folder for downloads and builds, which all of a user's projects share. */
export function cacheDir(): string {
  const { ONCEMQ_CACHE, XDG_CACHE_HOME } = process.env;
  return resolve(ONCEMQ_CACHE || join(XDG_CACHE_HOME || join(homedir(), ".cache"), "oncemq"));
}

export function requireLinux(): void {
  if (process.platform === "linux") return;
  throw new Error("The local stack runs on Linux only. Use WSL, a container or a virtual machine.");
}

/** Installs the programs of environment.yml if they are missing. */
export async function installTools(progress?: (text: string) => void): Promise<Tools> {
  requireLinux();
  const prefix = prefixOf("tools");
  await installOnce(prefix, withLock, () => {
    progress?.(`Installing Pulumi, RabbitMQ, Redis and MySQL from conda-forge into ${prefix} (once, about 650 MB)`);
    return ["--file", ENVIRONMENT];
  });
  return { bin: join(prefix, "bin"), rabbitmqHome: join(prefix, "lib", "rabbitmq") };
}

/** Returns the path of the Pulumi engine. Where no local stack can run, it is installed without the servers. */
export async function installEngine(progress?: (text: string) => void): Promise<string> {
  if (process.platform === "linux") return join((await installTools(progress)).bin, "pulumi");
  if (process.platform === "win32") throw new Error("On Windows, put the stock Pulumi CLI on PATH, or use WSL.");
  const prefix = prefixOf("engine");
  const busy = (): never => {
    throw new Error("Another oncemq command is installing Pulumi. Try again when it has ended.");
  };
  await installOnce(
    prefix,
    (name, work) => withFileLock(`${name}.lock`, work, busy),
    () => {
      progress?.(`Installing Pulumi from conda-forge into ${prefix} (once)`);
      return readFileSync(ENVIRONMENT, "utf8").match(/pulumi-core\S*/g) ?? [];
    },
  );
  return join(prefix, "bin", "pulumi");
}

function prefixOf(name: string): string {
  return join(cacheDir(), `${name}-${hash("sha256", readFileSync(ENVIRONMENT)).slice(0, 12)}`);
}

/** An interrupted installation starts over. `begin` returns what to install, as micromamba's arguments. */
async function installOnce(
  prefix: string,
  lock: (name: string, work: () => Promise<void>) => Promise<void>,
  begin: () => string[],
): Promise<void> {
  const complete = join(prefix, ".complete");
  if (existsSync(complete)) return;
  await lock(prefix, async () => {
    if (existsSync(complete)) return;
    await rm(prefix, { recursive: true, force: true });
    await micromamba(["--prefix", prefix, ...begin()]);
    await writeFile(complete, "");
  });
}

export async function micromamba(args: string[]): Promise<void> {
  // micromamba's installer sets MAMBA_EXE and defines a shell function, and may not add the program to PATH.
  const command = process.env.MAMBA_EXE ?? "micromamba";
  const result = await execa(
    command,
    ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", ...args],
    {
      env: { MAMBA_ROOT_PREFIX: process.env.MAMBA_ROOT_PREFIX ?? join(cacheDir(), "mamba") },
      all: true,
      reject: false,
    },
  );
  if (result.code === "ENOENT") {
    throw new Error(
      "oncemq installs its servers with micromamba, which is not on PATH. Get it with\n" +
        '  "${SHELL}" <(curl -L micro.mamba.pm/install.sh)\n' +
        "or see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html, then try again.",
    );
  }
  if (result.failed) throw new Error(`micromamba could not install the servers:\n${result.all.slice(-2000)}`);
}
