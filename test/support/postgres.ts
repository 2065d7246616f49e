/** conda-forge's PostgreSQL for tests. The stack does not provision one, so the tests install it. */
import { randomBytes } from "node:crypto";
import { chownSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { readdir, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import pg from "pg";
import { withLock } from "../../infra/supervisor/lock.ts";
import { readOrEmpty } from "../../infra/supervisor/processes.ts";
import { type Server, start } from "../../infra/supervisor/server.ts";
import { micromamba } from "../../infra/supervisor/tools.ts";
import { freePorts, LOOPBACK } from "../../infra/targets/local/ports.ts";
import { removeWithServers, scratchDir } from "./servers.ts";

const VERSION = "17";
const NOBODY = 65534;
// PostgreSQL refuses to run as root, and another user cannot enter root's home. So programs and data live here.
const isRoot = process.getuid!() === 0;
const home = join(tmpdir(), `oncemq-test-postgres-${process.getuid!()}`);
const asOwner = isRoot ? [`--reuid=${NOBODY}`, `--regid=${NOBODY}`, "--clear-groups"] : [];

/** A server that a test may stop and start (`stop(server)`, `start(server)`). Call `remove()` when done. */
export const privatePostgres = () => postgres(scratchDir("postgres"));

/** One server for all tests, started on first use. A test keeps to its own database. */
export async function sharedPostgres() {
  const dir = join(process.env.ONCEMQ_TEST_SERVERS ?? process.env.ONCEMQ_TEST_RUN!, "postgres");
  const { remove, ...rest } = await withLock(dir, () => postgres(dir));
  return rest;
}

async function install() {
  const prefix = join(home, `tools-${VERSION}`);
  mkdirSync(home, { recursive: true, mode: 0o755 });
  await withLock(prefix, async () => {
    if (existsSync(join(prefix, ".complete"))) return;
    await rm(prefix, { recursive: true, force: true });
    await micromamba(["--prefix", prefix, `postgresql=${VERSION}`]);
    writeFileSync(join(prefix, ".complete"), "");
  });
  return join(prefix, "bin");
}

/** Deletes the data of servers whose folders have gone with their test runs. */
async function removeOrphans() {
  for (const name of (await readdir(home)).filter((each) => each.startsWith("data-"))) {
    const owner = readOrEmpty(join(home, name, "owner"));
    if (owner && !existsSync(owner)) await rm(join(home, name), { recursive: true, force: true, maxRetries: 5 });
  }
}

async function initialise(dir: string, bin: string) {
  const spec = {
    port: (await freePorts(1))[0]!,
    password: randomBytes(16).toString("hex"),
    data: mkdtempSync(join(home, "data-")),
  };
  writeFileSync(join(spec.data, "owner"), dir);
  writeFileSync(join(spec.data, "password"), spec.password);
  if (isRoot) chownSync(spec.data, NOBODY, NOBODY);
  const options = ["--username=oncemq", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"];
  await execa("setpriv", [...asOwner, join(bin, "initdb"), ...options, "--no-sync", "cluster"], { cwd: spec.data });
  rmSync(join(spec.data, "password"));
  return spec;
}

async function postgres(dir: string) {
  const bin = await install();
  await removeOrphans();
  const file = join(dir, "spec.json");
  mkdirSync(dir, { recursive: true });
  if (!existsSync(file)) writeFileSync(file, JSON.stringify(await initialise(dir, bin)));
  const spec: Awaited<ReturnType<typeof initialise>> = JSON.parse(readFileSync(file, "utf8"));
  const url = (database = "postgres") => `postgres://oncemq:${spec.password}@${LOOPBACK}:${spec.port}/${database}`;

  /** Runs statements in turn, as the administrator. */
  async function run(statements: string[], database?: string) {
    const client = new pg.Client(url(database)).on("error", () => {});
    await client.connect();
    try {
      for (const sql of statements) await client.query(sql);
    } finally {
      await client.end();
    }
  }

  const settings = [
    `port=${spec.port}`,
    `listen_addresses=${LOOPBACK}`,
    "unix_socket_directories=",
    "max_connections=400",
  ];
  const server: Server = {
    name: "PostgreSQL",
    dir,
    // PostgreSQL overwrites its environment, by which the supervisor knows its processes. So a shell stands for it,
    // and the server stops at once, as in a crash, when that shell ends.
    command: [
      ...(["/bin/sh", "-c", 'cd / && setpriv --pdeathsig=QUIT "$@"; exit', "sh"] as const),
      ...[...asOwner, join(bin, "postgres"), "-D", join(spec.data, "cluster")],
      ...settings.flatMap((setting) => ["-c", setting]),
    ],
    env: { PATH: "/usr/bin:/bin" },
    files: {},
    // The last server's processes may still be ending.
    prepare: async () => {
      for (let i = 0; i < 100 && existsSync(join(spec.data, "cluster", "postmaster.pid")); i++) await sleep(50);
    },
    probe: () => run([]),
  };
  await start(server);
  return { spec, server, url, run, remove: () => removeWithServers(dir).then(removeOrphans) };
}
