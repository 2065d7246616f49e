import type { Database, Send } from "../core/database.ts";

/** A `database` that `consume()` refuses, with this reason. */
export function unsupported<Tx>(reason: string): Database<Tx> {
  const refuse = (): never => {
    throw new TypeError(reason);
  };
  return { dialect: "mysql", check: refuse, transaction: refuse, write: refuse, read: refuse };
}

/** An object that behaves as `base` does, except for `changes`. Assignments to it leave `base` as it is. */
export const derive = <Base extends object>(base: Base, changes: object): Base =>
  Object.create(base, Object.getOwnPropertyDescriptors(changes)) as Base;

/** The SQL in the first argument of a `mysql2` or `pg` query. */
export function sqlOf(query: unknown): string {
  const { sql, text } = Object(query) as { sql?: string; text?: string };
  return sql ?? text ?? String(query);
}

/** The rows and the count in a result of `pg`, or of `mysql2/promise`. */
export type DriverResult = { rows: never[]; rowCount: number | null } | [never[] & { affectedRows?: number }];
export const rowsOf = (result: DriverResult): never[] => (Array.isArray(result) ? result[0] : result.rows);
export const countOf = (result: DriverResult): number =>
  (Array.isArray(result) ? result[0].affectedRows : result.rowCount) ?? 0;

type Method = (...args: unknown[]) => unknown;

/** A `mysql2` or `pg` connection that passes each statement with a callback through `send`. A stream has none. */
export function interceptCallbacks<Connection extends object>(connection: Connection, send: Send): Connection {
  const intercepted =
    (method: Method): Method =>
    (...args) => {
      const callback = args.at(-1);
      if (typeof callback !== "function") return method.apply(connection, args);
      const run = (): Promise<unknown[]> =>
        new Promise((resolve, reject) => {
          const done = (error: Error | null, ...results: unknown[]): void => (error ? reject(error) : resolve(results));
          method.call(connection, ...args.slice(0, -1), done);
        });
      send(sqlOf(args[0]), run).then((results) => (callback as Method)(null, ...results), callback as Method);
      // Sequelize calls this on the query object that mysql2 returns.
      return { setMaxListeners: () => undefined };
    };
  return new Proxy(connection, {
    get(target, name) {
      const value = Reflect.get(target, name) as unknown;
      return name === "query" || name === "execute" ? intercepted(value as Method) : value;
    },
  });
}

/**
 * On MySQL an ORM sets its configured isolation level for one transaction only, and the kit replaces that transaction
 * with an XA one. This makes it the session's level while `work` runs.
 */
export async function keepIsolation(
  level: string | null | undefined,
  write: (sql: string) => Promise<unknown>,
  work: () => Promise<void>,
): Promise<void> {
  if (!level) return work();
  // "REPEATABLE READ" and "RepeatableRead" both become "REPEATABLE-READ".
  const value = level.replace(/(?<=[a-z])(?=[A-Z])|[^A-Za-z]+/g, "-").toUpperCase();
  await write(`SET @oncemq_isolation = @@session.transaction_isolation, @@session.transaction_isolation = '${value}'`);
  try {
    await work();
  } finally {
    await write("SET @@session.transaction_isolation = @oncemq_isolation").catch(() => undefined);
  }
}
