import { randomBytes } from "node:crypto";
import type { BeginOptions, Connection, Refused, SpareConnection, Sql, TransactionControl } from "../sql/dialect.ts";
import { isServerFault } from "../sql/errors.ts";
import { classify, errnoOf } from "./errors.ts";

/** The statement is not allowed in a transaction (four ways). */
const IN_TRANSACTION = [1400, 1568, 1766, 1192];
const NO_SUCH_SAVEPOINT = 1305;
const NO_SUCH_THREAD = 1094;

/** XA ids must differ between all clients of a server. A handler cannot guess one, and so cannot end the transaction. */
const XID_PREFIX = `oncemq-${randomBytes(12).toString("hex")}`;
let xids = 0;

/** Sets session variables, and keeps their old values in user variables. */
function settingsOf(values: Record<string, number>): { apply: string; restore: string } {
  const each = (assign: (name: string) => string): string => `SET ${Object.keys(values).map(assign).join(", ")}`;
  return {
    apply: each((name) => `@oncemq_${name} = @@session.${name}, @@session.${name} = ${values[name]}`),
    restore: each((name) => `@@session.${name} = @oncemq_${name}`),
  };
}

/**
 * A handler runs in an XA transaction that commits in one phase. MySQL then refuses whatever would end it early, and
 * whatever follows a rollback of its own. Nothing is ever left prepared.
 */
export class MysqlControl implements TransactionControl {
  readonly #connection: Connection;
  readonly #refused: Refused;
  #xid: string | undefined;
  enforced = false;

  constructor(connection: Connection, refused: Refused) {
    this.#connection = connection;
    this.#refused = refused;
  }

  async begin(sql: Sql, options: BeginOptions): Promise<void> {
    const connection = this.#connection;
    const xa = options.xa === true && !this.#refused.has("xa");
    let open = connection.inTransaction;
    connection.inTransaction = false;
    if (open && (xa || options.readCommitted)) open = (await sql.write("COMMIT"), false);
    const wanted = `${options.lockWaitMs},${options.idleTimeoutMs},${xa}`;
    if (connection.settings?.name !== wanted) await this.#configure(sql, options, xa, wanted);
    if (connection.identity && options.forHandler) connection.identity.condition ??= await identify(sql);

    if (options.readCommitted) await outsideTransaction(sql, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED");
    this.enforced = xa && options.forHandler === true && (await this.#startXa(sql, options));
    if (!this.enforced && !open) await sql.write("BEGIN");
  }

  async commit(sql: Sql, chain: boolean): Promise<void> {
    if (this.#xid) {
      await sql.write(`XA END ${this.#xid}`);
      await sql.write(`XA COMMIT ${this.#xid} ONE PHASE`);
      this.#xid = undefined;
    } else {
      await sql.write(chain && !this.#connection.ownedByOrm ? "COMMIT AND CHAIN" : "COMMIT");
      this.#connection.inTransaction = chain && !this.#connection.ownedByOrm;
    }
  }

  async rollback(sql: Sql): Promise<void> {
    if (!this.#xid) return void (await sql.write("ROLLBACK"));
    // It fails if the server has rolled back already, or the commit got this far.
    await sql.write(`XA END ${this.#xid}`).catch(rethrowServerFault);
    await sql.write(`XA ROLLBACK ${this.#xid}`);
    this.#xid = undefined;
  }

  async isOpen(sql: Sql): Promise<boolean> {
    if (this.enforced) return true;
    const { serverInTransaction } = this.#connection;
    // An error's packet has no status flags, so another statement fetches them.
    if (serverInTransaction) return sql.write("DO 0").then(serverInTransaction, () => false);
    // An ORM does not show the flags. Outside a transaction, a savepoint is gone as soon as it is set.
    return sql
      .write("SAVEPOINT oncemq_probe")
      .then(() => sql.write("RELEASE SAVEPOINT oncemq_probe"))
      .then(
        () => true,
        () => false,
      );
  }

  async mark(sql: Sql): Promise<void> {
    await sql.write("SAVEPOINT oncemq_transaction");
  }

  hasMark(sql: Sql): Promise<boolean> {
    return sql.write("RELEASE SAVEPOINT oncemq_transaction").then(
      () => true,
      (error: Error) => (errnoOf(error) === NO_SUCH_SAVEPOINT ? false : Promise.reject(error)),
    );
  }

  async stop(spare: SpareConnection): Promise<boolean | undefined> {
    const condition = this.#connection.identity?.condition;
    if (!condition) return undefined;
    const [row] = await spare.read(
      `SELECT CAST(id AS CHAR) AS id, command AS command FROM information_schema.processlist WHERE ${condition}`,
    );
    if (!row) return false;
    await spare
      .read(`KILL ${BigInt(row.id as string)}`)
      .catch((error: Error) => errnoOf(error) === NO_SUCH_THREAD || Promise.reject(error));
    return row.command !== "Sleep";
  }

  async disconnect(sql: Sql): Promise<void> {
    await sql.write("KILL CONNECTION_ID()");
  }

  async #startXa(sql: Sql, options: BeginOptions): Promise<boolean> {
    const xid = `'${XID_PREFIX}-${++xids}'`;
    try {
      await outsideTransaction(sql, `XA START ${xid}`);
      this.#xid = xid;
      return true;
    } catch (error) {
      // A lock timeout or a connection in a strange state is no refusal of XA.
      if (![undefined, "setup"].includes(classify(error)) || errnoOf(error) === 0) throw error;
      this.#refuse("xa", "The database refuses XA transactions, so XA is now off", error, options);
      return false;
    }
  }

  async #configure(sql: Sql, options: BeginOptions, xa: boolean, name: string): Promise<void> {
    const connection = this.#connection;
    if (connection.settings) await sql.write(connection.settings.restore);
    connection.settings = undefined;
    if (this.#refused.has("settings")) return;
    const seconds = (ms: number): number => Math.ceil(ms / 1000);
    // By default XA refuses temporary tables. Servers before 8.0.29 allow them, and have no such variable.
    const temporary = xa && !this.#refused.has("temporary-tables");
    const settings = settingsOf({
      wait_timeout: seconds(options.idleTimeoutMs),
      innodb_lock_wait_timeout: seconds(options.lockWaitMs),
      lock_wait_timeout: seconds(options.lockWaitMs),
      ...(temporary && { xa_detach_on_prepare: 0 }),
    });
    try {
      await outsideTransaction(sql, settings.apply);
      connection.settings = { name, restore: settings.restore };
    } catch (error) {
      rethrowServerFault(error);
      if (errnoOf(error) === 0) throw error;
      // Only a guard's transaction has someone to report to, so it must meet the refusal too.
      if (!options.onRefusal) return;
      if (temporary) this.#refused.add("temporary-tables");
      else
        this.#refuse("settings", "The database refuses the kit's limits on idle time and lock waits", error, options);
      await this.#configure(sql, options, xa, name);
    }
  }

  #refuse(feature: string, what: string, cause: unknown, { onRefusal }: BeginOptions): void {
    if (!this.#refused.has(feature)) onRefusal?.(what, cause);
    this.#refused.add(feature);
  }
}

function rethrowServerFault(error: unknown): void {
  if (isServerFault(classify(error))) throw error;
}

/** The pool's last user may have left a transaction open, as with `autocommit=0`. BEGIN would commit it too. */
function outsideTransaction(sql: Sql, statement: string): Promise<unknown> {
  return sql.write(statement).catch(async (error: unknown) => {
    if (!IN_TRANSACTION.includes(errnoOf(error))) throw error;
    await sql.write("COMMIT");
    return sql.write(statement);
  });
}

/** A condition that finds this connection in the process list. The id alone may be another's after a failover. */
async function identify(sql: Sql): Promise<string> {
  const [row] = await sql
    .read(
      "SELECT CAST(id AS CHAR) AS id, HEX(host) AS host FROM information_schema.processlist WHERE id = CONNECTION_ID()",
    )
    .catch((error: unknown) => (rethrowServerFault(error), []));
  return row ? `id = ${BigInt(row.id as string)} AND CAST(host AS BINARY) = UNHEX(${sql.literal(row.host)})` : "";
}
