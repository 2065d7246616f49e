import type { Database, DialectName, Row, Send } from "../core/database.ts";
import { describe } from "../core/errors.ts";
import { keepIsolation, sqlOf, unsupported } from "./orm-support.ts";

/** The parts of Prisma that the kit uses, written out so that a service without it still compiles. */
interface Prisma<Tx> {
  $transaction(work: (tx: Tx) => Promise<void>, options?: { timeout?: number; maxWait?: number }): Promise<unknown>;
}

interface Operation {
  model?: string;
  operation: string;
  args: unknown;
  query: (args: unknown) => Promise<unknown>;
}

interface Client extends Prisma<Client> {
  _engineConfig?: { adapter?: { adapterName: string }; transactionOptions: { isolationLevel?: string } };
  $extends(extension: { query: { $allOperations(operation: Operation): Promise<unknown> } }): Client;
  $connect?: unknown;
  $executeRawUnsafe(sql: string): Promise<number>;
  $queryRawUnsafe(sql: string): Promise<Row[]>;
}

/** One transaction: the kit's statements that are under way, and where the handler's go. */
interface Route {
  own: Set<string>;
  send?: Send;
}

const DIALECTS: Partial<Record<string, DialectName>> = {
  "@prisma/adapter-mariadb": "mysql",
  "@prisma/adapter-pg": "postgres",
};
/** Prisma's own limit is 5 s. The consumer's timeout applies instead. */
const LIMITS = { timeout: 2 ** 31 - 1, maxWait: 60_000 };
const VERBS = {
  find: "SELECT",
  count: "SELECT",
  aggregate: "SELECT",
  group: "SELECT",
  create: "INSERT",
  delete: "DELETE",
};

/** A raw operation's SQL. Prisma does not show a model's, so the kit gets its verb and its name. */
function statementOf({ model, operation, args }: Operation): string {
  if (!model) return sqlOf(Array.isArray(args) ? args[0] : args);
  const verb = Object.entries(VERBS).find(([prefix]) => operation.startsWith(prefix))?.[1] ?? "UPDATE";
  return `${verb} by ${model}.${operation}()`;
}

/** Prisma 7 with `@prisma/adapter-pg` or `@prisma/adapter-mariadb`. The handler's `tx` is a transaction client. */
export function fromPrisma<Tx>(prisma: Prisma<Tx>): Database<Tx> {
  const client = prisma as unknown as Client;
  if (!client?._engineConfig || !client.$connect) return unsupported("fromPrisma() takes a PrismaClient");
  const { adapter, transactionOptions } = client._engineConfig;
  const dialect = DIALECTS[adapter?.adapterName ?? ""];
  if (!dialect) {
    const given = adapter?.adapterName ?? "no driver adapter";
    return unsupported(`Prisma with ${given} is not supported. Use ${Object.keys(DIALECTS).join(" or ")}`);
  }
  const level = dialect === "mysql" ? transactionOptions.isolationLevel : undefined;
  const routes = new WeakMap<Client, Route>();
  let protocolChecked = dialect !== "mysql";

  function marked(tx: Client, sql: string): Client {
    // The client itself would run the statement outside any transaction.
    if (!tx?.$executeRawUnsafe || tx.$connect) throw new TypeError("tx must be the client of a Prisma transaction");
    routes.get(tx)?.own.add(sql);
    return tx;
  }
  const write = async (tx: Client, sql: string): Promise<number> => marked(tx, sql).$executeRawUnsafe(sql);

  /** MySQL cannot prepare XA or SAVEPOINT, and says so with error 1295. */
  async function checkProtocol(tx: Client): Promise<void> {
    await write(tx, "SAVEPOINT oncemq_check").catch((cause: unknown) => {
      if (!describe(cause).includes("1295")) throw cause;
      throw new TypeError("Prisma on MySQL needs the text protocol: new PrismaMariaDb(url, { useTextProtocol: true })");
    });
    protocolChecked = true;
  }

  const database: Database<Client> = {
    dialect,
    async check() {
      if (protocolChecked) return;
      // A server that is down is waited for, and each transaction checks until one has had an answer.
      await client.$transaction(checkProtocol).catch((error: unknown) => {
        if (error instanceof TypeError) throw error;
      });
    },
    transaction(work) {
      const route: Route = { own: new Set() };
      const $allOperations = (operation: Operation): Promise<unknown> => {
        const sql = statementOf(operation);
        const run = async (): Promise<unknown> => operation.query(operation.args);
        return route.own.delete(sql) || !route.send ? run() : route.send(sql, run);
      };
      return client.$extends({ query: { $allOperations } }).$transaction(async (tx) => {
        routes.set(tx, route);
        if (!protocolChecked) await checkProtocol(tx);
        await keepIsolation(level, write.bind(null, tx), () => work(tx));
      }, LIMITS);
    },
    write,
    read: async (tx, sql) => marked(tx, sql).$queryRawUnsafe(sql),
    intercept(tx, send) {
      Object.assign(routes.get(tx) ?? {}, { send });
      // Another object, so that the outbox's statements on it count as the handler's.
      return new Proxy(tx, {});
    },
  };
  return database as Database<Tx>;
}
