/** Where a stack's outbox tables are, and how to open one. */
import { fromPg } from "../../consumer-kit/adapters/pg.ts";
import { StoreError } from "../../consumer-kit/core/errors.ts";
import { readManifest, readTls } from "../../consumer-kit/settings.ts";
import { openPool } from "../../consumer-kit/stores/mysql/pool.ts";
import { openStore } from "../../consumer-kit/stores/open-store.ts";
import { OutboxTable } from "../../consumer-kit/stores/outbox-table.ts";
import type { Environment } from "../../consumer-kit/core/environment.ts";
import type { StackOutputs } from "../../infra/base/outputs.ts";

export interface OutboxLocation {
  /** The app, or the database that a URL names. */
  name: string;
  /** Undefined when the stack has no MySQL. */
  url: string | undefined;
  /** Holds the TLS settings. */
  env: Environment;
}

const CONNECT_TIMEOUT_MS = 10_000;
const NOT_IN_STACK = "The stack has no MySQL. Give the service's database with --url or ONCEMQ_OUTBOX_URL.";

/** Each app with an outbox. On Kubernetes only the administrator's address can be reached from outside. */
export function stackOutboxes({ apps = {}, environment }: StackOutputs): OutboxLocation[] {
  return Object.entries(apps)
    .filter(([, env]) => readManifest({}, env).outbox)
    .map(([name, { MYSQL_URL }]) => {
      if (!MYSQL_URL || !environment.MYSQL_URL) return { name, url: undefined, env: environment };
      const url = Object.assign(new URL(environment.MYSQL_URL), { pathname: new URL(MYSQL_URL).pathname });
      return { name, url: url.href, env: environment };
    });
}

export function chooseOutboxes(outputs: StackOutputs, app: string | undefined): OutboxLocation[] {
  const all = stackOutboxes(outputs);
  if (all.length === 0) throw new Error('No app has an outbox. Set `outbox: true` for one, and run "oncemq up".');
  const chosen = all.filter(({ name }) => name === (app ?? name));
  if (chosen.length > 0) return chosen;
  throw new Error(`App ${JSON.stringify(app)} has no outbox. These do: ${all.map(({ name }) => name).join(", ")}.`);
}

export function outboxAt(url: string, env: Environment = process.env): OutboxLocation {
  if (/^(mysql|postgres|postgresql):\/\//.test(url) && URL.canParse(url)) {
    return { name: new URL(url).pathname.slice(1), url, env };
  }
  throw new Error("The database's URL must look like mysql://USER:PASSWORD@HOST/NAME or postgres://...");
}

export async function withOutbox<T>(location: OutboxLocation, work: (table: OutboxTable) => Promise<T>): Promise<T> {
  const { name, url, env } = location;
  if (!url) throw new Error(NOT_IN_STACK);
  const { source, close } = await (url.startsWith("mysql:") ? openMysql(url, env) : openPostgres(url));
  try {
    return await work(new OutboxTable(await openStore(source)));
  } catch (error) {
    if (!(error instanceof StoreError)) throw error;
    throw new Error(`Cannot use the outbox of ${JSON.stringify(name)}: ${error.message}`, { cause: error });
  } finally {
    await close();
  }
}

interface Opened {
  source: Parameters<typeof openStore>[0];
  close: () => Promise<void>;
}

async function openMysql(url: string, env: Environment): Promise<Opened> {
  const own = await openPool(url, env, readTls({}, env));
  return { source: own.pool, close: () => own.close(5000) };
}

async function openPostgres(connectionString: string): Promise<Opened> {
  const { default: pg } = await import("pg").catch((cause: unknown) => {
    throw new Error('PostgreSQL needs the package "pg". Run "npm install pg" in this project.', { cause });
  });
  const pool = new pg.Pool({ connectionString, connectionTimeoutMillis: CONNECT_TIMEOUT_MS });
  return { source: fromPg(pool.on("error", () => undefined)), close: () => pool.end() };
}
