import { readdir, realpath } from "node:fs/promises";
import { delimiter, join } from "node:path";
import { execa } from "execa";
import { packagePath } from "../base/package.ts";
import { cachedFolder, fingerprint } from "./cache.ts";
import type { PluginChoice } from "./choose.ts";
import { installCommunity } from "./community.ts";

interface Places {
  /** The folder with RabbitMQ's sbin/ and plugins/. */
  rabbitmqHome: string;
  /** The folder with the erl and erlc that run that broker. */
  erlangBin: string;
  cacheDir: string;
}

/** Gives a folder to append to RABBITMQ_PLUGINS_DIR. Its name changes whenever its content would. */
export async function installPlugin(choice: PluginChoice, places: Places): Promise<string> {
  return choice.kind === "community" ? installCommunity(choice, places.cacheDir) : installBundled(places);
}

async function installBundled({ rabbitmqHome, erlangBin, cacheDir }: Places): Promise<string> {
  const source = packagePath("infra", "plugins", "bundled");
  const name = `bundled-${await fingerprint(source, await toolchain(rabbitmqHome, erlangBin))}`;
  return cachedFolder(cacheDir, name, async (folder) => {
    const { failed, all, shortMessage } = await execa("sh", [join(source, "build"), rabbitmqHome, folder], {
      env: { PATH: `${erlangBin}${delimiter}${process.env.PATH}` },
      all: true,
      reject: false,
    });
    if (failed) throw new Error(`Cannot compile the bundled plugin against ${rabbitmqHome}:\n${all || shortMessage}`);
  });
}

/** The versions of RabbitMQ and Erlang, read from the names of their folders because starting Erlang is slow. */
async function toolchain(rabbitmqHome: string, erlangBin: string): Promise<string[]> {
  try {
    const erlangHome = join(await realpath(join(erlangBin, "erlc")), "..", "..");
    const names = [...(await readdir(join(rabbitmqHome, "plugins"))), ...(await readdir(erlangHome))];
    return names.filter((name) => /^(rabbit|erts)-\d/.test(name)).sort();
  } catch (cause) {
    const reason = (cause as Error).message;
    throw new Error(`Cannot compile the bundled plugin, which needs RabbitMQ and erlc: ${reason}`, { cause });
  }
}
