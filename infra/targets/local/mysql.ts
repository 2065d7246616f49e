import { once } from "node:events";
import { existsSync } from "node:fs";
import { rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { createConnection } from "mysql2/promise";
import { administratorSql, myCnf } from "../../config/mysql.ts";
import { type Login, mysqlUrl } from "../../base/environment.ts";
import { LOOPBACK } from "./ports.ts";
import { processesUnder, terminate } from "../../supervisor/processes.ts";
import { type Server, spawnIn } from "../../supervisor/server.ts";
import type { Tools } from "../../supervisor/tools.ts";

export interface MysqlSpec {
  port: number;
  administrator: Login;
}

export function mysqlServer(root: string, spec: MysqlSpec, { bin }: Tools): Server {
  const dir = join(root, "mysql");
  const data = join(dir, "data");
  const mysqld = (...args: string[]): Server["command"] => [
    join(bin, "mysqld"),
    `--defaults-file=${join(dir, "my.cnf")}`,
    ...(process.getuid?.() === 0 ? ["--user=root"] : []),
    // No socket file: the default one is shared by all projects, and a path of our own may be too long for one.
    "--socket=",
    ...args,
  ];

  /** Initializes in a temporary folder and renames it at the end, so an interrupted first start begins again. */
  async function initialize(): Promise<void> {
    if (existsSync(data)) return;
    const [draft, script] = [join(dir, "data.new"), join(dir, "initialize.sql")];
    await terminate(() => processesUnder(dir), "SIGKILL");
    await rm(draft, { recursive: true, force: true });
    await writeFile(script, `${administratorSql(spec.administrator).join(";\n")};\n`, { mode: 0o600 });
    const child = spawnIn(server, mysqld("--initialize-insecure", `--datadir=${draft}`, `--init-file=${script}`));
    await once(child, "exit");
    await rm(script);
    if (child.exitCode !== 0) throw new Error("its data folder could not be made");
    await rename(draft, data);
  }

  const server: Server = {
    name: "mysql",
    dir,
    command: mysqld(`--datadir=${data}`),
    env: {},
    files: { "my.cnf": myCnf({ bind: LOOPBACK, port: spec.port }) },
    prepare: initialize,
    probe: () => runSql(spec, ["SELECT 1"]),
  };
  return server;
}

/** Runs statements in order, as the administrator. */
export async function runSql({ port, administrator }: MysqlSpec, statements: string[]): Promise<void> {
  const connection = await createConnection(mysqlUrl({ address: { host: LOOPBACK, port }, login: administrator }));
  try {
    for (const statement of statements) await connection.query(statement);
  } catch (error) {
    // eslint-disable-next-line preserve-caught-error -- The driver's error holds the statement, and so a password.
    throw new Error(`MySQL refused a statement: ${(error as Error).message}`);
  } finally {
    await connection.end();
  }
}
