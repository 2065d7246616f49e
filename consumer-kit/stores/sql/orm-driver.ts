import type { Database } from "../../core/database.ts";
import { StoreError } from "../../core/errors.ts";
import type { Connection, Dialect, Driver } from "./dialect.ts";

/** Gets each connection by opening one of the ORM's transactions, and runs the kit's statements through it. */
export function ormDriver<Tx>(database: Database<Tx>, dialect: Dialect): Driver<Tx> {
  const within = (tx: Tx): Pick<Connection, "write" | "read"> => ({
    write: async (sql) => database.write(tx, sql),
    read: async (sql) => database.read(tx, sql),
  });
  return {
    dialect,
    size: database.poolSize ?? Infinity,
    within,
    use: <Result>(work: (connection: Connection<Tx>) => Promise<Result>) =>
      new Promise<Result>((resolve, reject) => {
        let outcome: Promise<Result> | undefined;
        const lend = async (tx: Tx): Promise<void> => {
          let cleanUp: (() => Promise<void>) | undefined;
          const connection: Connection<Tx> = {
            ...within(tx),
            ownedByOrm: true,
            unobserved: !database.intercept,
            inTransaction: true,
            lend: (send) => database.intercept?.(tx, send) ?? tx,
            // Without `intercept`, a handler that is still running could write after the rollback, with no transaction.
            discard: ({ rollBack, disconnect }) =>
              (cleanUp = database.intercept ? () => rollBack().catch(disconnect) : disconnect),
          };
          outcome = work(connection);
          await outcome.catch(() => undefined);
          if (!cleanUp && !connection.rolledBack) return void (await outcome);
          // The message need not wait for a statement that is still running. The connection keeps its place in the pool.
          if (cleanUp) await (resolve(outcome), cleanUp());
          // If the ORM committed its own, empty transaction, it would run the handler's after-commit hooks.
          throw new Error("The kit has abandoned this transaction");
        };
        // The kit has committed or rolled back by now, so the ORM's own ending cannot change the outcome.
        const ended = (error: unknown): void =>
          outcome ? resolve(outcome) : reject(new StoreError(dialect.name, error));
        (async () => database.transaction(lend))().then(ended, ended);
      }),
  };
}
