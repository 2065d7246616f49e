import { createHash } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import { zipSync } from "fflate";
import { afterEach, beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { packagePath } from "../../../../infra/base/package.ts";
import { choosePlugin } from "../../../../infra/plugins/choose.ts";
import { installPlugin } from "../../../../infra/plugins/install.ts";

const PLUGIN = "rabbitmq_message_deduplication-0.7.3.ez";
const FILES = ["elixir-1.18.4.ez", "logger-1.18.4.ez", PLUGIN];
const zip = (names: string[]) => zipSync(Object.fromEntries(names.map((name) => [name, Buffer.from(name)])));
const sha256 = (bytes: Uint8Array) => createHash("sha256").update(bytes).digest("hex");
const ARCHIVE = zip(FILES);

let dir: string;
let cacheDir: string;
beforeEach(() => {
  dir = mkdtempSync(join(tmpdir(), "oncemq plugin "));
  cacheDir = join(dir, "cache");
  mkdirSync(cacheDir);
  vi.stubEnv("no_proxy", "*");
});
afterEach(() => rmSync(dir, { recursive: true }));

type Settings = Parameters<typeof choosePlugin>[0]["community"];
const choose = (community: Settings) =>
  choosePlugin({ plugin: "community", community, brokerVersion: "4.2.5", nodes: 1 });
const install = (community: Settings) =>
  installPlugin(choose(community), { rabbitmqHome: "", erlangBin: "", cacheDir });

async function serve(answer: RequestListener) {
  const requests: string[] = [];
  const server = createServer((request, response) => {
    requests.push(request.url!);
    answer(request, response);
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const close = () => new Promise<void>((done) => server.close(() => done()).closeAllConnections());
  onTestFinished(close);
  return { mirror: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, requests, close };
}

const half: RequestListener = (_, response) =>
  response.writeHead(200, { "content-length": ARCHIVE.length }).write(ARCHIVE.subarray(0, 100));

describe("a download", () => {
  test("follows a redirect, is unpacked, and is not repeated", async () => {
    const { mirror, requests } = await serve(({ url }, response) =>
      url === "/asset" ? response.end(ARCHIVE) : response.writeHead(302, { location: "/asset" }).end(),
    );
    const folder = await install({ mirror, sha256: sha256(ARCHIVE) });
    expect(readdirSync(folder).sort()).toEqual(FILES);
    expect(readFileSync(join(folder, PLUGIN), "utf8")).toBe(PLUGIN);
    expect(await install({ mirror, sha256: sha256(ARCHIVE) })).toBe(folder);
    expect(requests).toEqual(["/0.7.3/plugins-rmqv4.2.x-erl27-elx1.18.zip", "/asset"]);
  });

  test("by several callers at once leaves one folder", async () => {
    const { mirror } = await serve((_, response) => response.end(ARCHIVE));
    const folders = await Promise.all([1, 2, 3, 4].map(() => install({ mirror, sha256: sha256(ARCHIVE) })));
    expect([...new Set(folders)]).toEqual(readdirSync(cacheDir).map((name) => join(cacheDir, name)));
    expect(readdirSync(folders[0]!).sort()).toEqual(FILES);
  });

  test.for<[string, RequestListener, RegExp]>([
    ["has another checksum", (_, response) => response.end("<html>"), /has SHA-256 \w{64}, not \w{64}/],
    ["is missing", (_, response) => response.writeHead(404).end(), /Cannot download .*answered 404/],
    [
      "is cut",
      (request, response) => {
        half(request, response);
        request.socket.end();
      },
      /Cannot download .*(closed|length)/,
    ],
  ])("that %s installs nothing, and the next try works", async ([, broken, message]) => {
    const { mirror, requests } = await serve((request, response) =>
      requests.length === 1 ? broken(request, response) : response.end(ARCHIVE),
    );
    await expect(install({ mirror, sha256: sha256(ARCHIVE) })).rejects.toThrow(message);
    expect(readdirSync(cacheDir)).toEqual([]);
    expect(readdirSync(await install({ mirror, sha256: sha256(ARCHIVE) }))).toContain(PLUGIN);
  });

  test("from a mirror is held to the recorded checksum", async () => {
    const { mirror } = await serve((_, response) => response.end(ARCHIVE));
    await expect(install({ mirror })).rejects.toThrow("not c876032d");
  });

  test("with no network names the cause and the ways out, and not the address's token", async () => {
    const { mirror, close } = await serve(() => {});
    await close();
    const failure = install({ mirror: `${mirror}/plugin.zip?token=secret` });
    await expect(failure).rejects.toThrow(/plugin\.zip: connect ECONNREFUSED.*community\.path.*plugin: bundled/);
    await expect(failure).rejects.not.toThrow("secret");
    expect(readdirSync(cacheDir)).toEqual([]);
  });

  test("that is killed half way leaves nothing that the next one trusts", async () => {
    const { mirror, requests } = await serve((request, response) =>
      requests.length === 1 ? half(request, response) : response.end(ARCHIVE),
    );
    const settings = { mirror, sha256: sha256(ARCHIVE) };
    const script = `import("./infra/plugins/install.ts").then((m) => m.installPlugin(...JSON.parse(process.argv[1])))`;
    const args = ["--import", "tsx", "--eval", script, JSON.stringify([choose(settings), { cacheDir }])];
    const child = execa(process.execPath, args, { cwd: packagePath(), reject: false });
    await expect.poll(() => requests, { timeout: 50_000 }).toHaveLength(1);
    child.kill("SIGKILL");
    await child;
    expect(readdirSync(await install(settings)).sort()).toEqual(FILES);
  });
});

describe("a local archive", () => {
  function installArchive(archive: Uint8Array, checksum = sha256(archive)) {
    writeFileSync(join(dir, "plugin.zip"), archive);
    return install({ path: join(dir, "plugin.zip"), sha256: checksum });
  }

  test("gives only its .ez files, wherever they lie in it", async () => {
    const names = [`packed/${PLUGIN}`, `__MACOSX/packed/._${PLUGIN}`, "../../logger-1.18.4.ez", "README"];
    expect(readdirSync(await installArchive(zip(names))).sort()).toEqual(["logger-1.18.4.ez", PLUGIN]);
    expect(readdirSync(dir).sort()).toEqual(["cache", "plugin.zip"]);
  });

  test.for<[string, Uint8Array, string | undefined, string]>([
    ["has another checksum", ARCHIVE, "0".repeat(64), "has SHA-256"],
    ["is no zip", Buffer.from("text"), undefined, "is not a zip archive"],
    ["lacks the plugin", zip(["elixir-1.18.4.ez"]), undefined, "does not hold the community plugin"],
    ["is of another release", zip([PLUGIN.replace("0.7.3", "0.7.2")]), undefined, "but community.release is 0.7.3"],
  ])("that %s installs nothing", async ([, archive, checksum, message]) => {
    await expect(installArchive(archive, checksum)).rejects.toThrow(message);
    expect(readdirSync(cacheDir)).toEqual([]);
  });

  test("that is missing is named", async () => {
    await expect(install({ path: join(dir, "gone.zip") })).rejects.toThrow(/community\.path: ENOENT.*gone\.zip/);
  });
});

test("a local folder is copied, under a name that follows its content", async () => {
  const path = join(dir, "plugins");
  const beam = join("rabbitmq_message_deduplication-0.7.3", "ebin", "one.beam");
  mkdirSync(join(path, beam, ".."), { recursive: true });
  writeFileSync(join(path, beam), "before");
  const first = await install({ path });
  expect(await install({ path })).toBe(first);
  writeFileSync(join(path, beam), "after");
  const second = await install({ path });
  expect([first, second].map((folder) => readFileSync(join(folder, beam), "utf8"))).toEqual(["before", "after"]);
});
