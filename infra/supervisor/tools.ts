import { hash } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { execa } from "execa";
import { packagePath } from "../base/package.ts";
import { withLock } from "./lock.ts";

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

/** Installs the programs of environment.yml if they are missing. An interrupted installation starts over. */
export async function installTools(progress?: (text: string) => void): Promise<Tools> {
  if (process.platform !== "linux") {
    throw new Error(
      "The local stack and the embedded engine run on Linux only. Use WSL, a container or a virtual machine. " +
        "Other stacks run here too, with the stock Pulumi CLI on PATH.",
    );
  }
  const file = packagePath("environment.yml");
  const prefix = join(cacheDir(), `tools-${hash("sha256", readFileSync(file)).slice(0, 12)}`);
  const complete = join(prefix, ".complete");
  if (!existsSync(complete)) {
    await withLock(prefix, async () => {
      if (existsSync(complete)) return;
      progress?.(`Installing Pulumi, RabbitMQ, Redis and MySQL from conda-forge into ${prefix} (once, about 650 MB)`);
      await rm(prefix, { recursive: true, force: true });
      await micromamba(["--prefix", prefix, "--file", file]);
      await writeFile(complete, "");
    });
  }
  return { bin: join(prefix, "bin"), rabbitmqHome: join(prefix, "lib", "rabbitmq") };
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
