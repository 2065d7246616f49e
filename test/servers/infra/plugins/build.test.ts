import { mkdirSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { BROKER_VERSION, installTools } from "../../../../infra/supervisor/tools.ts";
import { packagePath } from "../../../../infra/base/package.ts";
import { choosePlugin } from "../../../../infra/plugins/choose.ts";
import { installPlugin } from "../../../../infra/plugins/install.ts";
import { scratchDir } from "../../../support/servers.ts";

const bundled = choosePlugin({ plugin: "bundled", brokerVersion: BROKER_VERSION, nodes: 1 });
const source = packagePath("infra", "plugins", "bundled");
const modules = readdirSync(source).filter((name) => name.endsWith(".erl"));

test("concurrent builds leave one folder with every module, and it is not built again", async () => {
  const { rabbitmqHome, bin } = await installTools();
  const places = { rabbitmqHome, erlangBin: bin, cacheDir: scratchDir("plugin cache") };
  const [folder, same] = await Promise.all([installPlugin(bundled, places), installPlugin(bundled, places)]);
  expect(same).toBe(folder);
  const ebin = join(folder, "oncemq_dedup", "ebin");
  const application = readFileSync(join(ebin, "oncemq_dedup.app"), "utf8");
  for (const name of modules) {
    expect(readdirSync(ebin)).toContain(name.replace(".erl", ".beam"));
    expect(/\{modules,[^}]*/.exec(application)![0].match(/\w+/g)).toContain(name.replace(".erl", ""));
  }
  expect(readdirSync(places.cacheDir)).toHaveLength(1);

  const touched = statSync(places.cacheDir).mtimeMs;
  expect(await installPlugin(bundled, places)).toBe(folder);
  expect(statSync(places.cacheDir).mtimeMs).toBe(touched);
});

test("a broker of another series is refused, and nothing is left", async () => {
  const [rabbitmqHome, cacheDir] = [scratchDir(), scratchDir()];
  mkdirSync(join(rabbitmqHome, "plugins", "rabbit-4.4.0", "ebin"), { recursive: true });
  const erlangBin = (await installTools()).bin;
  await expect(installPlugin(bundled, { rabbitmqHome, erlangBin, cacheDir })).rejects.toThrow(
    "RabbitMQ 4.2 and 4.3 only",
  );
  expect(readdirSync(cacheDir)).toEqual([]);
});

test("no module includes one of OTP's headers, which the official image lacks", () => {
  const includes = modules.flatMap((name) => readFileSync(join(source, name), "utf8").match(/^-include.*/gm) ?? []);
  expect([...new Set(includes)]).toEqual(['-include_lib("rabbit_common/include/rabbit.hrl").']);
});
